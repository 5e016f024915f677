"""TRL's `SFTTrainer`: its preparation of chats, and a `DataLoader` with its collator."""

import tempfile
from collections.abc import Iterator
from typing import Any

from datasets import Dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

from benchmarks.sides.with_torch import shuffled

# The trainer wants a model, which is never run.
_MODEL = LlamaForCausalLM(LlamaConfig(hidden_size=8, num_hidden_layers=0, num_attention_heads=1))


class Chats:
    def __init__(
        self, file: str, tokenizer: str, template: str, max_len: int, pack: bool, bs: int, workers: int
    ) -> None:
        folder = tempfile.mkdtemp()
        config = SFTConfig(
            folder,
            use_cpu=True,
            bf16=False,
            report_to=[],
            max_length=max_len,
            packing=pack,
            assistant_only_loss=True,
            dataset_num_proc=workers or None,
        )
        trainer = SFTTrainer(
            _MODEL,
            config,
            train_dataset=Dataset.from_parquet(file, cache_dir=folder),
            processing_class=AutoTokenizer.from_pretrained(tokenizer, chat_template=template),
        )
        self._loader = shuffled(trainer.train_dataset, bs, workers, collate_fn=trainer.data_collator)

    def __iter__(self) -> Iterator[Any]:
        return ((batch,) for batch in self._loader)
