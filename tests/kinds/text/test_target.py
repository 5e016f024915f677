import json

import pandas as pd
import pytest
import torch

from blocks import (
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    Seq2SeqDataLoaders,
    TextBlock,
    TextDataLoaders,
    TextTargetBlock,
    load,
)
from tests.kinds.text.test_chat import IN_ORDER
from tests.kinds.text.test_text import of_blocks


@pytest.fixture(scope="module")
def t5(hub):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub("google-t5/t5-small"))


def labels(texts, *arguments):
    dls = of_blocks((TextBlock, TextTargetBlock(*arguments)), [("a", text) for text in texts])
    return dls, dls.one_batch()[1]


def test_text_to_text_equals_the_collator_of_transformers_also_after_loading(t5, data, tmp_path):
    from transformers import DataCollatorForSeq2Seq

    rows = [json.loads(line) for line in (data / "scitldr/dev.jsonl").read_text().split("\n")[:3]]
    texts = [" ".join(row["source"]) for row in rows]
    pairs = zip(texts, rows, strict=True)
    expected = DataCollatorForSeq2Seq(t5)(
        [t5(f"summarize: {a}", text_target=b["target"][0]) for a, b in pairs]
    )
    dls = Seq2SeqDataLoaders.from_table(
        pd.DataFrame(rows), "source", "target", t5, prefix="summarize: ", **IN_ORDER
    )
    dls.save(tmp_path / "saved.json")
    x, y = dls.test_dl(dls.train.items, with_labels=True).one_batch()
    assert torch.equal(x["input_ids"], expected["input_ids"]) and torch.equal(y, expected["labels"])
    new = load(tmp_path / "saved.json").test_dl(texts)
    assert torch.equal(new.one_batch()[0]["input_ids"], expected["input_ids"])
    generated = torch.tensor(t5(["<pad>Yes", "<pad>No</s> more", "<pad>Maybe so"], padding=True).input_ids)
    assert new.decode_preds([generated]) == ["Yes", "No", "Maybe so"]


def test_a_target_ends_in_the_end_token_and_is_cut_only_on_request(gpt2):
    assert labels(["a b", "c<|endoftext|>"], gpt2)[1].tolist() == [[64, 275, 50256], [66, 50256, -100]]
    with pytest.raises(DataError, match=r"(?s)row 0: 77 tokens too many.*max_len=1024"):
        labels([" a" * 1100], gpt2)
    with pytest.warns(DataWarning, match="loses 2 tokens"):
        assert labels(["a b c"], gpt2, 2)[1].tolist() == [[64, 50256]]
    with pytest.raises(DataError, match="a list of words"):
        labels([["a", "b", "c"]], gpt2)


def test_training_draws_among_the_captions_of_an_image(gpt2, data):
    coco = json.loads(next((data / "coco_val/annotations").glob("captions*")).read_text())
    captions = {
        data / "coco_val/val2017" / image["file_name"]: [
            each["caption"].strip() for each in coco["annotations"] if each["image_id"] == image["id"]
        ]
        for image in coco["images"][:3]
    }
    block = DataBlock(
        (ImageBlock(16), TextTargetBlock(gpt2)), get_y=captions.get, splitter=lambda _: ([0, 1], [2])
    )
    dls = block.dataloaders(list(captions), shuffle=False, seed=0, device="cpu")
    first, _, last = captions.values()
    seen = {dls.decode_batch(batch)[0][1] for _ in range(8) for batch in dls.train}
    assert len(seen) > 1 and seen <= set(first)
    assert dls.decode_batch(dls.valid.one_batch())[0][1] == last[0]


def test_whisper_gets_no_second_start_token(hub):
    from transformers import AutoTokenizer

    whisper = AutoTokenizer.from_pretrained(hub("openai/whisper-tiny"), language="de", task="transcribe")
    [ids] = labels(["Guten Tag"], whisper)[1].tolist()
    assert [whisper.convert_tokens_to_ids("<|startoftranscript|>"), *ids] == whisper("Guten Tag").input_ids


def test_what_fills_up_joined_logits_is_no_text(gpt2):
    logits = torch.nn.functional.one_hot(torch.tensor([[64, 275]]), 50257).float()
    joined = torch.nn.functional.pad(logits, (0, 0, 0, 3), value=-100)
    assert labels(["a b"], gpt2)[0].test_dl([("a",)]).decode_preds(joined) == ["a b"]


def test_a_ctc_model_gets_its_own_letters(hub):
    from transformers import AutoTokenizer

    name = hub("facebook/wav2vec2-base-960h")
    letters = AutoTokenizer.from_pretrained(name)
    for tokenizer in (name, letters):
        dls, y = labels(["It’s  all well-read, no?"], tokenizer)
        assert y.tolist() == [letters("IT'S ALL WELL READ NO").input_ids]
    frames = torch.tensor([letters.convert_tokens_to_ids([*"AAL", "<pad>", *"L||NO"])])
    assert dls.test_dl([("a",)]).decode_preds(torch.eye(32)[frames]) == ["ALL NO"]
    with pytest.raises(DataError, match=r"(?s)cannot write.*row 0: '2'"):
        labels(["at 2"], letters)


def test_special_tokens_are_added_as_transformers_adds_them(t5):
    from copy import deepcopy

    table, own = pd.DataFrame({"text": ["<e1>Paris</e1> is big"] * 2, "label": ["a", "b"]}), deepcopy(t5)
    own.add_special_tokens({"additional_special_tokens": ["<e1>", "</e1>"]})
    dls = TextDataLoaders.from_df(table, tokenizer=t5, special_tokens=["<e1>", "</e1>"], **IN_ORDER)
    assert dls.one_batch()[0]["input_ids"][0].tolist() == own(table.text[0]).input_ids
    with pytest.raises(DataError, match="`special_tokens` must be a list"):
        TextBlock(t5, special_tokens="<e1>")


def test_the_languages_of_a_translation_column_are_columns(t5):
    table = pd.DataFrame({"translation": [{"de": "Danke", "en": "Thank you"}]})
    x, y = Seq2SeqDataLoaders.from_table(table, "en", "de", t5, valid_pct=0).one_batch()
    assert [x["input_ids"][0].tolist(), y[0].tolist()] == t5(["Thank you", "Danke"]).input_ids


def test_targets_that_the_tokenizer_cannot_write_are_refused_unless_they_are_asked_for(t5):
    table = pd.DataFrame({"en": ["Hello"], "zh": ["\u4f60\u597d"]})
    with pytest.raises(
        DataError, match=r"1 of the targets' 3 tokens are the unknown token.*max_unknown=0\.34"
    ):
        Seq2SeqDataLoaders.from_table(table, "en", "zh", t5, valid_pct=0)
    dls = Seq2SeqDataLoaders.from_table(table, "en", "zh", t5, valid_pct=0, max_unknown=0.34)
    assert dls.decode_batch(dls.one_batch()) == [("Hello", "<unk>")]


def test_a_file_of_pairs_is_read_as_its_arguments_say(t5, tmp_path):
    pairs = [("Good morning to you.", "Guten Morgen."), ("Thank you very much.", "Danke schön.")] * 3
    (tmp_path / "pairs.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in pairs), "cp1252")
    dls = Seq2SeqDataLoaders.from_table(
        tmp_path / "pairs.tsv", 0, 1, t5, header=None, encoding="cp1252", valid_pct=0, shuffle=False
    )
    assert dls.decode_batch(dls.one_batch()) == pairs


def test_targets_that_look_like_numbers_keep_their_spelling(gpt2, tmp_path):
    (tmp_path / "sums.csv").write_text(
        'question,answer\nAgent?,007\nPrice?,3.50\nCrowd?,"1,000"\nRoot?,2.0\n'
    )
    dls = Seq2SeqDataLoaders.from_table(
        tmp_path / "sums.csv", "question", "answer", gpt2, valid_pct=0, shuffle=False
    )
    assert [answer for _, answer in dls.decode_batch(dls.one_batch())] == ["007", "3.50", "1,000", "2.0"]


def test_new_rows_may_have_a_translation_column_also_after_loading(t5, tmp_path):
    rows = [{"translation": {"de": "Danke", "en": "Thank you"}}]
    pd.DataFrame(rows).to_parquet(file := tmp_path / "pairs.parquet")
    dls = Seq2SeqDataLoaders.from_table(file, "en", "de", t5, valid_pct=0)
    dls.save(tmp_path / "saved.json")
    for owner in (dls, load(tmp_path / "saved.json")):
        for items in (rows, pd.DataFrame(rows), file, [rows[0]["translation"]], dls.train.items):
            assert dls.decode_batch(owner.test_dl(items, True).one_batch()) == [("Thank you", "Danke")]
        for items in (["Hello"], [{"translation": {"en": "Hello"}}]):
            assert dls.decode_batch(owner.test_dl(items).one_batch()) == [("Hello",)]


@pytest.mark.parametrize("printed", ["['A cat.', 'A pet.']", '["A cat.", "A pet."]', "['A cat.' 'A pet.']"])
def test_a_column_of_printed_lists_is_refused_unless_the_model_is_to_write_them(gpt2, printed):
    with pytest.raises(DataError, match="a list that was saved as text"):
        labels([printed, "[]"], gpt2)
    for texts in ([[printed]], [printed, "Some code."]):
        dls, _ = labels(texts, gpt2)
        assert dls.decode_batch(dls.one_batch())[0][1] == printed
