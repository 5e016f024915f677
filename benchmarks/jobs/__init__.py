"""The jobs by name, in the order in which they run."""

from collections.abc import Callable
from functools import partial

from benchmarks.jobs import (
    coco_file,
    columns,
    gpu,
    growth,
    images,
    instances,
    language,
    memory,
    places,
    recipes,
    recordings,
    series,
    shards,
    training,
    waiting,
)
from benchmarks.results import Result
from benchmarks.settings import Settings

JOBS: dict[str, Callable[[Settings], Result]] = {
    **{task: partial(images.run, task) for task in images.TASKS},
    "deit": recipes.deit,
    "dino": recipes.dino,
    "shards": shards.local,
    "instances": instances.run,
    "tags": columns.tags,
    "tables": columns.tables,
    "series": series.windows,
    "ratings": series.ratings,
    "arrays": columns.arrays,
    "waiting": waiting.run,
    "sounds": recordings.sounds,
    "clips": recordings.clips,
    "training": training.run,
    "memory": memory.run,
    "setup": growth.files,
    "setup-small": growth.small_files,
    "coco": coco_file.run,
    "texts-build": growth.texts,
    "texts-tokenise": language.tokenising,
    "texts-capped": language.long_texts,
    "texts-many": language.many_texts,
    "chats": partial(language.chats, False),
    "chats-packed": partial(language.chats, True),
    "chats-build": language.chats_build,
    "tags-build": growth.sentences,
    "tables-build": growth.table_rows,
    "tables-stream": series.parquet_rows,
    "series-build": series.series_rows,
    "tables-wide": growth.table_columns,
    "archives": places.archives,
    "server": places.server,
    "gpu": gpu.run,
}
