"""Chats beside TRL, and the time and memory that tokenising takes."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import column_data
from benchmarks.jobs.growth import _cost, _grow
from benchmarks.process import SideProcess
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Check, Result
from benchmarks.settings import Settings, Unavailable

_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# TRL finds the answers only by these marks.
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}"
    "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_ROLES = {"human": "user", "observation": "tool"}
_OURS = "with_blocks_language."
_ROWS_PER_GROUP = 20_000
# An epoch takes all its memory at its start.
_MOST_ROWS_READ = 800_000


def chats(pack: bool, settings: Settings) -> Result:
    count = settings.scaled(3000)
    arguments = _chats(count, settings) | {"pack": pack}
    title = f"{count} of the chats, repeated, {'in packs of 4096' if pack else 'padded'}, batches of 8"
    result = Result("chats-packed" if pack else "chats", title)
    peers = [
        Side("trl" + suffix, "with_trl.Chats", arguments | {"workers": workers}, None)
        for suffix, workers in (("", 0), ("-workers", settings.cores))
    ]
    sides = [Side("blocks", _OURS + "chats", arguments, None), *peers]
    timings = race(result, sides, arguments["bs"], replace(settings, seconds=settings.seconds / 2))
    tabulate(result, timings, "rows", [Target("blocks", tuple(each.name for each in peers), 10)])
    if "blocks" in timings and (
        builds := [timings[p.name].build_seconds for p in peers if p.name in timings]
    ):
        result.checks.append(Check("TRL's building / ours", min(builds) / timings["blocks"].build_seconds, 2))
    return result


def chats_build(settings: Settings) -> Result:
    return _grow(
        Result("chats-build", "rendering, tokenising and packing the chats, repeated, from Parquet"),
        _OURS + "chats",
        lambda count: _chats(count, settings) | {"pack": True},
        1000,
        replace(settings, baseline=None),
    )


def tokenising(settings: Settings) -> Result:
    from huggingface_hub import hf_hub_download

    count = settings.scaled(1_000_000)
    tiny, frame = column_data.texts(settings, 100), column_data.texts(settings, count)
    given = {"tokenizer": hf_hub_download(column_data.TOKENIZER, "tokenizer.json")}
    result = Result(
        "texts-tokenise", f"building from {count} sentences in a DataFrame, with BERT's tokenizer"
    )
    seconds = []
    for side, function in (("blocks", "texts"), ("tokenizer alone", "tokenizer_alone")):
        cost = _cost(
            _OURS + function, given | {"source": tiny}, given | {"source": frame}, settings.scratch, None
        )
        result.rows.append({"side": side, "build s": cost[0], "peak MB added": cost[1], "MB kept": cost[2]})
        seconds.append(cost[0])
    result.checks.append(Check("time / the tokenizer's", seconds[0] / seconds[1], 1.3, at_most=True))
    return result


def long_texts(settings: Settings) -> Result:
    """The resident set counts mapped files too, so this is stricter than a container's limit."""
    count, words = settings.scaled(250_000), 100
    result = Result(
        "texts-capped", "the peak resident set that building and an epoch add, on Parquet of long texts"
    )
    file = _parquet(count, words, settings.scratch)
    size, added = count * words * 41 / 1e6, _added_mb(file, count, settings)
    result.rows.append({"side": "blocks", "rows": count, "MB of text": size, "peak MB added": added})
    result.checks.append(Check("text / memory", size / added, 5))
    return result


def many_texts(settings: Settings) -> Result:
    result = Result(
        "texts-many",
        "the peak resident set that building and training batches add, on Parquet of short texts",
    )
    # Two words make a million rows just too large to be loaded whole, which would hide the growth.
    counts = settings.scaled(1_000_000), 10 * settings.scaled(1_000_000)
    added = [_added_mb(_parquet(count, 2, settings.scratch), count, settings) for count in counts]
    result.rows = [
        {"side": "blocks", "rows": n, "peak MB added": mb} for n, mb in zip(counts, added, strict=True)
    ]
    per_row = (added[1] - added[0]) * 1e6 / (counts[1] - counts[0])
    result.checks.append(Check("bytes for each further row", per_row, 40, at_most=True))
    return result


def _chats(count: int, settings: Settings) -> dict[str, Any]:
    if (folder := settings.data_set("chats")) is None:
        raise Unavailable("--data has no `chats`")
    rows = json.loads((folder / "tool_calls.json").read_text(encoding="utf-8"))
    # This one has over 11,000 tokens, which TRL would cut and blocks would refuse.
    del rows[243]
    conversations = [
        [
            {"role": _ROLES.get(turn["from"], "assistant"), "content": turn["value"]}
            for turn in row["conversations"]
        ]
        for row in rows
    ]
    file = settings.scratch / f"{count} chats.parquet"
    pd.DataFrame({"messages": [conversations[n % len(rows)] for n in range(count)]}).to_parquet(file)
    return {"file": str(file), "tokenizer": _TOKENIZER, "template": _TEMPLATE, "max_len": 4096, "bs": 8}


def _parquet(count: int, words: int, scratch: Path) -> Path:
    """Texts of random words of 40 letters, beside a tokenizer that knows those."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from tokenizers import Tokenizer, models, pre_tokenizers

    draw = np.random.default_rng(0)
    known = np.pad(draw.integers(97, 123, (30_000, 40), np.uint8), ((0, 0), (0, 1)), constant_values=32)
    tokenizer = Tokenizer(models.WordLevel({word[:-1].tobytes().decode(): n for n, word in enumerate(known)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(scratch / "tokenizer.json"))
    file, step = scratch / f"{count} of {words}.parquet", max(1000, _ROWS_PER_GROUP // words)
    with pq.ParquetWriter(file, pa.schema({"text": pa.string(), "label": pa.int64()})) as writer:
        for start in range(0, count, step):
            rows = min(step, count - start)
            texts = (
                known[draw.integers(len(known), size=(rows, words))].reshape(rows, -1).view(f"S{41 * words}")
            )
            writer.write_table(
                pa.table([pa.array(texts[:, 0], pa.string()), np.arange(rows) % 2], writer.schema.names)
            )
    return file


def _added_mb(file: Path, count: int, settings: Settings) -> float:
    given = {"tokenizer": str(settings.scratch / "tokenizer.json")}
    with SideProcess(settings.scratch) as process:
        status = Path(f"/proc/{process._child.pid}/status")
        if not status.exists():
            raise Unavailable("only Linux tells the peak resident set")

        def megabytes(name: str) -> float:
            return int(status.read_text().partition(f"{name}:")[2].split()[0]) * 1024 / 1e6

        # A tiny build pays for the imports made on first use.
        process.ask("load", _OURS + "texts", given | {"source": str(_parquet(100, 2, settings.scratch))})
        process.ask("start", None)
        before = megabytes("VmRSS")
        process.ask("load", _OURS + "texts", given | {"source": str(file)})
        process.ask("start", None)
        process.ask("skip", min(int(0.8 * count), _MOST_ROWS_READ) // 64)
        return megabytes("VmHWM") - before
