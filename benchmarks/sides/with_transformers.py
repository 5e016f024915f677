"""A `DataLoader` with `DataCollatorForTokenClassification`, over a list that is tokenised beforehand."""

from collections.abc import Iterator
from typing import Any

from transformers import AutoTokenizer, DataCollatorForTokenClassification

from benchmarks.sides.with_torch import shuffled

_IGNORED = -100


class Tags:
    def __init__(self, frame: Any, tokenizer: str, bs: int, workers: int) -> None:
        pretrained = AutoTokenizer.from_pretrained(tokenizer)
        words, tags = ([cell.split() for cell in frame[column]] for column in frame)
        ids = {tag: number for number, tag in enumerate(sorted({tag for row in tags for tag in row}))}
        encoded = pretrained(words, is_split_into_words=True)
        rows = []
        for number, row in enumerate(tags):
            owners = encoded.word_ids(number)
            labels = [
                _IGNORED if word in (None, before) else ids[row[word]]
                for before, word in zip([None, *owners], owners, strict=False)
            ]
            inputs = {key: encoded[key][number] for key in ("input_ids", "attention_mask")}
            rows.append(inputs | {"labels": labels})
        self._loader = shuffled(rows, bs, workers, collate_fn=DataCollatorForTokenClassification(pretrained))

    def __iter__(self) -> Iterator[Any]:
        return ((batch,) for batch in self._loader)
