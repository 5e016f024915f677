"""blocks on chats and on streamed texts, and the tokenizer by itself."""

from typing import Any

# TRL's side has imported these too before its clock starts.
import pandas  # noqa: F401
import pyarrow.parquet  # noqa: F401
import transformers.utils.chat_template_utils  # noqa: F401
from tokenizers import Tokenizer

import blocks as b

_TEXTS_PER_CALL = 2048


def chats(file: str, tokenizer: str, template: str, max_len: int, pack: bool, bs: int) -> Any:
    options: dict[str, Any] = {"max_len": max_len, "pack": pack, "bs": bs, "valid_pct": 0, "device": "cpu"}
    return b.ChatDataLoaders.from_table(file, tokenizer, chat_template=template, **options).train


def texts(source: Any, tokenizer: str) -> Any:
    return b.TextDataLoaders.from_table(
        source, text_col="text", label_col="label", tokenizer=tokenizer, device="cpu"
    ).train


def tokenizer_alone(source: Any, tokenizer: str) -> list[None]:
    """Every text's ids, which are not kept."""
    backend, texts = Tokenizer.from_file(tokenizer), source["text"].tolist()
    for start in range(0, len(texts), _TEXTS_PER_CALL):
        _ = [each.ids for each in backend.encode_batch_fast(texts[start : start + _TEXTS_PER_CALL])]
    return [None]
