import json

import pandas as pd
import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from blocks import (
    ChatDataLoaders,
    DataError,
    LMDataLoaders,
    PreferenceDataLoaders,
    QADataLoaders,
    Seq2SeqDataLoaders,
)
from blocks.interop.huggingface import Trainer
from tests.kinds.text.conftest import SMOL

OPTIONS = {"valid_pct": 0, "bs": 2, "seed": 0}


@pytest.fixture(scope="module")
def smol(hub):
    return AutoTokenizer.from_pretrained(hub(SMOL))


@pytest.fixture(scope="module")
def table(data):
    return pd.read_json(data / "instructions/preferences.json")[:4]


@pytest.fixture
def trainer(tmp_path):
    def make(model, dls, steps=1, rate=1e-3, **keywords):
        quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
        arguments = transformers.TrainingArguments(tmp_path, max_steps=steps, learning_rate=rate, **quiet)
        return Trainer(model, arguments, train_dataset=dls.train, **keywords)

    return make


def tiny(family, **more):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    return AutoConfig.for_model(family, **{"vocab_size": 49153} | sizes | more)


def loss_falls(trainer):
    before = trainer.evaluate(trainer.train_dataset)["eval_loss"]
    trainer.train()
    return trainer.evaluate(trainer.train_dataset)["eval_loss"] < before


def test_packed_chats_train_and_the_tokenizer_is_saved_with_the_model(smol, table, trainer, tmp_path):
    dls = ChatDataLoaders.from_table(table, smol, max_len=200, pack=True, special_tokens=["<new>"], **OPTIONS)
    run = trainer(AutoModelForCausalLM.from_config(tiny("llama")), dls)
    assert loss_falls(run)
    run.save_model()
    saved, messages = (
        AutoTokenizer.from_pretrained(tmp_path),
        [{"role": "user", "content": "It's 12 o'clock"}],
    )
    assert saved.apply_chat_template(messages) == smol.apply_chat_template(messages)
    assert (saved("<new>").input_ids, saved.eos_token, saved.pad_token) == ([49152], *["<|im_end|>"] * 2)
    with pytest.raises(DataError, match="does not keep packed samples apart"):
        trainer(AutoModelForCausalLM.from_config(tiny("bloom")), dls).train()


def test_preferences_need_a_loss_that_compares(smol, table, trainer):
    dls, model = (
        PreferenceDataLoaders.from_table(table, smol, **OPTIONS),
        AutoModelForCausalLM.from_config(tiny("llama")),
    )
    with pytest.raises(DataError, match="rejected answers too.*compute_loss_func"):
        trainer(model, dls).train()
    rows = []

    def loss(outputs, labels, num_items_in_batch):
        rows.append(len(labels))
        return outputs.logits.mean()

    trainer(model, dls, compute_loss_func=loss).train()
    assert rows == [4]


def test_a_corpus_and_questions_train(hub, table, trainer):
    name, config = hub("google-bert/bert-base-cased"), tiny("bert", vocab_size=28996)
    corpus = LMDataLoaders.from_table(table, "output", name, 16, 0.15, **OPTIONS)
    assert trainer(transformers.BertForMaskedLM(config), corpus).train().training_loss == pytest.approx(
        10.27, abs=0.3
    )
    asked = pd.DataFrame(
        {
            "question": ["Who?", "Where?"],
            "context": ["Ada is in", "It is in Rome"],
            "answers": ["Ada", "Rome"],
        }
    )
    dls = QADataLoaders.from_table(asked, name, **OPTIONS)
    run = trainer(transformers.BertForQuestionAnswering(config), dls, 15, 0.05)
    run.train()
    new = dls.test_dl(asked)
    assert new.decode_preds(run.predict(new).predictions) == ["Ada", "Rome"]


def test_t5s_loss_falls_on_summaries(hub, data, trainer):
    rows = [json.loads(line) for line in (data / "scitldr/dev.jsonl").read_text().split("\n")[:2]]
    table = pd.DataFrame(
        {"text": [row["source"][0] for row in rows], "summary": [row["target"][0] for row in rows]}
    )
    name = hub("google-t5/t5-small")
    dls = Seq2SeqDataLoaders.from_table(table, "text", "summary", name, prefix="summarize: ", **OPTIONS)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).requires_grad_(False)
    model.decoder.block[-1].requires_grad_(True)
    assert loss_falls(trainer(model, dls))


def test_smollm2_answers_alike_in_a_batch_and_alone_and_its_loss_falls(smol, table, trainer):
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).requires_grad_(False)
    dls = ChatDataLoaders.from_table(table[2:], smol, **OPTIONS)
    prompts = ["Hi", "What is the capital of France?"]
    new = dls.test_dl(prompts)
    together = new.decode_preds([model.generate(**x, max_new_tokens=4) for (x,) in new])
    for prompt, answer in zip(prompts, together, strict=True):
        x = smol.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        assert answer == smol.decode(model.generate(**x, max_new_tokens=4)[0, -4:])
    model.model.layers[-1].requires_grad_(True)
    assert loss_falls(trainer(model, dls))


@pytest.fixture
def translating(hub):
    pairs = pd.DataFrame({"en": ["Good morning", "Thanks"], "de": ["Guten Morgen, Welt", "Danke"]})
    dls = Seq2SeqDataLoaders.from_table(pairs, "en", "de", hub("google-t5/t5-small"), **OPTIONS)
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, decoder_start_token_id=0)
    return dls.test_dl(pairs, with_labels=True), transformers.T5ForConditionalGeneration(config).eval()


def test_an_encoder_decoder_model_smooths_labels_and_generates(translating, tmp_path):
    class Generating(Trainer, transformers.Seq2SeqTrainer): ...

    loader, model = translating
    x, y = loader.one_batch()
    options = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "label_smoothing_factor": 0.3}
    arguments = transformers.Seq2SeqTrainingArguments(tmp_path, **options)
    result = Trainer(model, arguments).predict(loader)
    logits = model(**x, labels=y).logits.transpose(1, 2)
    expected = torch.nn.functional.cross_entropy(logits, y, label_smoothing=0.3)
    assert result.metrics["test_loss"] == pytest.approx(expected.item(), rel=1e-4)
    with pytest.raises(DataError, match="pass its first member"):
        loader.decode_preds(result.predictions)
    with pytest.raises(DataError, match="not a list of Seq2SeqLMOutput.*`.logits`"):
        loader.decode_preds([model(**x, labels=y)])

    arguments.predict_with_generate, arguments.generation_max_length = True, 4
    generated = Generating(model, arguments).predict(loader).predictions
    assert loader.decode_preds(generated) == loader.decode_preds(model.generate(**x, max_length=4))
