"""A CSV of sentences and strings of BIO tags, for BERT: no collate function, no string replacing."""

import torch

from blocks import TagDataLoaders

REVIEWS = """content,label
The tyres were unbelievably noisy,O O O B-Negative I-Negative
Fitting took minutes,O B-Positive I-Positive
Nobody answered the helpline,B-Negative I-Negative O O
Spotless workshop,B-Positive O
"""


def test_bert_takes_a_training_step_on_a_csv_of_tags(hub, tmp_path):
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    name = hub("google-bert/bert-base-cased")
    (tmp_path / "reviews.csv").write_text(REVIEWS)
    dls = TagDataLoaders.from_csv(
        tmp_path / "reviews.csv", text_col="content", label_col="label", tokenizer=name, valid_pct=0, bs=4
    )
    x, y = dls.one_batch()
    assert y.dtype == x["input_ids"].dtype == torch.int64
    assert y.shape == x["input_ids"].shape
    assert dls.vocab == ["O", "B-Negative", "I-Negative", "B-Positive", "I-Positive"]

    tokenizer = AutoTokenizer.from_pretrained(name)
    tags_of = dict(line.split(",") for line in REVIEWS.splitlines()[1:])
    for ids, labels in zip(x["input_ids"].tolist(), y.tolist(), strict=True):
        tags = iter(tags_of[tokenizer.decode(ids, skip_special_tokens=True)].split())
        pieces = tokenizer.convert_ids_to_tokens(ids)
        assert labels == [-100 if piece[0] in "[#" else dls.vocab.o2i[next(tags)] for piece in pieces]

    torch.manual_seed(0)
    model = AutoModelForTokenClassification.from_pretrained(name, num_labels=dls.c).to(dls.device).eval()
    before = model(**x, labels=y).loss
    before.backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    with torch.no_grad():
        assert model(**x, labels=y).loss < before
