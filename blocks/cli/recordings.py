"""The plans for folders and tables of sounds and of videos."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice, product
from pathlib import Path

from blocks.cli import tables
from blocks.cli.arguments import TABLE_OPTIONS, Arguments, UsageError, column, count
from blocks.cli.columns import folders_near
from blocks.cli.folders import require_folder, split_folders
from blocks.cli.formats import Candidate, Format
from blocks.cli.passed_over import beside_classes
from blocks.cli.plan import IMAGE_SIZE, Call, Plan
from blocks.core.errors import excerpt, listing
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.audio import AudioDataLoaders
from blocks.factories.video import VideoDataLoaders
from blocks.io.files import (
    AUDIO_EXTENSIONS,
    IMAGE_EXTENSIONS,
    VIDEO_EXTENSIONS,
    get_audio_files,
    get_files,
    get_video_files,
)
from blocks.io.places import is_file, is_folder, is_url_text
from blocks.kinds.audio.block import AudioBlock
from blocks.kinds.video.block import VideoBlock
from blocks.sources.columns import find_column
from blocks.sources.names import holds_annotations, is_image_store, split_named

_USUAL_RATE = 16_000
# A recording may have this many files that go with it, such as its transcript and its alignments.
_MOST_COMPANIONS = 4
_FEWEST_FRAME_FOLDERS = 4
_NAMES_TRIED, _SUFFIXES_TRIED = 3, 3
_FEWEST_SPACES = 3
_ID = re.compile(r"[\w-]{1,100}")
_TRANSCRIPT = re.compile(r"(normalized_)?(text|txt|sentence|transcript(ion)?)", re.IGNORECASE)
_SOUND_ONLY = tuple(each for each in AUDIO_EXTENSIONS if each not in VIDEO_EXTENSIONS)
_SECONDS = {"type": float, "metavar": "SECONDS"}
_SHARED = {
    "--max-duration": _SECONDS | {"help": "the longest sound or video that is no fault"},
    "--file-col": {
        "type": column,
        "metavar": "COL",
        "help": "a table's sounds or videos, or their files' names",
    },
}


def _plan_sounds(path: Path, given: Arguments) -> Plan:
    keywords = {"rate": _USUAL_RATE} | given.keywords("rate", "duration", "channels", "max_duration")
    if not _is_folder_of(candidate := Candidate(path, given), AUDIO_EXTENSIONS) and candidate.is_table:
        texts: Sequence[Hashable] = [name for name in candidate.columns if _TRANSCRIPT.fullmatch(str(name))]
        texts = texts or _unnamed_sentences(candidate)
        if "text_col" in given or (texts and "label_col" not in given):
            if "tokenizer" not in given:
                raise UsageError(
                    "This is a table of sounds. To check its transcripts, name the model with --tokenizer. For "
                    "classes, give --label-col."
                )
            keywords |= {"text_col": given.take("text_col", texts and texts[0])} | given.keywords("tokenizer")
        return _plan_table(
            candidate, "audio", _SOUND_ONLY, Call(AudioDataLoaders.from_table, path, **keywords)
        )
    by_class = Call(AudioDataLoaders.from_folder, path, **keywords)
    return _plan(
        path,
        "sound",
        (*AUDIO_EXTENSIONS, *VIDEO_EXTENSIONS),
        by_class,
        Call(AudioBlock, **keywords),
        get_audio_files,
    )


def _plan_videos(path: Path, given: Arguments) -> Plan:
    keywords = {"size": IMAGE_SIZE} | given.keywords("frames", "fps", "folder_fps", "max_duration")
    if (
        not _is_folder_of(candidate := Candidate(path, given), VIDEO_EXTENSIONS)
        and candidate.table is not None
        and not _has_frame_folders(candidate)
    ):
        return _plan_table(
            candidate, "video", VIDEO_EXTENSIONS, Call(VideoDataLoaders.from_table, path, **keywords)
        )
    by_class = Call(VideoDataLoaders.from_folder, path, **keywords)
    if not get_video_files(require_folder(path)):
        return Plan("folders of frames in class folders", by_class, split_folders(path))
    return _plan(path, "video", VIDEO_EXTENSIONS, by_class, Call(VideoBlock, **keywords), get_video_files)


def _plan(
    path: Path,
    noun: str,
    extensions: tuple[str, ...],
    by_class: Call,
    block: Call,
    get_items: Callable[..., object],
) -> Plan:
    files = get_files(require_folder(path))
    places = {file.parent for file in files if file.name.lower().endswith(extensions)}
    # Where a table holds the labels, folders such as `wavs` and `fold1` are no classes.
    unread = [file.name for file in files if file.parent == path and file.suffix.lower() in tables.SUFFIXES]
    if unread or len(places) < 2 or all(place.parent == path and split_named(place.name) for place in places):
        facts = (
            {"Not checked": f"{listing(unread)}; pass a table by itself to check its labels"}
            if unread
            else {}
        )
        call = Call(DataLoaders.from_dblock, Call(DataBlock, block, get_items=get_items), path)
        return Plan(f"{noun}s with no labels", call, facts)
    return Plan(
        f"{noun}s in class folders",
        by_class,
        split_folders(path),
        beside_classes(path, files, extensions, noun),
    )


def _plan_table(candidate: Candidate, kind: str, extensions: tuple[str, ...], call: Call) -> Plan:
    given, table = candidate.given, candidate.read_table()
    if (files := given.take("file_col", _column_of(candidate, kind, extensions))) is None:
        raise UsageError(f"Name the column of {kind} files with --file-col, among {listing(table.columns)}.")
    keywords = given.keywords("label_col", "label_delim", "valid_col", *TABLE_OPTIONS)
    keywords |= _place_of(candidate.path, table[find_column(table, files, "--file-col")].dropna(), extensions)
    return Plan(
        f"a table of {kind} files",
        call.plus(fn_col=files, **keywords),
        {"Files": f"in the column {excerpt(files)}"},
    )


def _place_of(table: Path, cells: Iterable[object], extensions: tuple[str, ...]) -> dict[str, object]:
    """The `folder` and `suff` that find a table's files, such as `clips` beside it."""
    names = [cell for cell in islice(cells, _NAMES_TRIED) if isinstance(cell, str) and "://" not in cell]
    folders = folders_near(table) if names else []
    for folder, name in product(folders, names):
        for suffix in ("",) if name.lower().endswith(extensions) else ("", *extensions):
            if is_file(folder / f"{name}{suffix}"):
                found = {"folder": "/".join(folder.relative_to(table.parent).parts), "suff": suffix}
                return {keyword: value for keyword, value in found.items() if value}
    return {}


def _column_of(candidate: Candidate, kind: str, extensions: tuple[str, ...]) -> Hashable | None:
    """The column whose cells name such files, or that holds bytes and is called so."""
    for name, cells in () if candidate.table is None else candidate.table.items():
        known = cells.dropna().tolist()
        if known and all(isinstance(cell, bytes | dict) for cell in known):
            if name == kind or f".{name}" in extensions:
                return name
        elif known and all(isinstance(cell, str) for cell in known):
            if all(cell.lower().endswith(extensions) for cell in known):
                return name
            # A first column of ids, as LJSpeech has, names the files without their extension.
            is_id = name == candidate.columns[0] and _ID.fullmatch(known[0]) and len(set(known)) == len(known)
            # On a server, each guess would be a request.
            is_local = not is_url_text(str(candidate.path)) and is_file(candidate.path)
            if is_id and is_local and _place_of(candidate.path, known[:1], extensions[:_SUFFIXES_TRIED]):
                return name
    return None


def _unnamed_sentences(candidate: Candidate) -> list[int]:
    """The columns of sentences in a table without a header. The last, which is the one written out, comes first."""
    return [
        name
        for name, cells in (() if candidate.table is None else candidate.table.items())
        if isinstance(name, int) and cells.astype(str).str.count(" ").median() >= _FEWEST_SPACES
    ][::-1]


def _is_table_of(candidate: Candidate, kind: str, extensions: tuple[str, ...]) -> bool:
    # A table of images or texts may say which recording each came from.
    given = candidate.given
    is_other = "image_col" in given or ("text_col" in given and "label_col" in given)
    return (
        not is_other
        and _column_of(candidate, kind, extensions) is not None
        and _column_of(candidate, "image", IMAGE_EXTENSIONS) is None
    )


def _is_folder_of(candidate: Candidate, extensions: Sequence[str]) -> bool:
    own = sum(file.suffix.lower() in extensions for file in candidate.files)
    is_most = own >= max(len(candidate.images), 1) and own * (1 + _MOST_COMPANIONS) >= len(candidate.files)
    is_shard = is_file(candidate.path) and candidate.is_table
    return is_most and is_folder(candidate.path) and not is_shard


def _has_videos(candidate: Candidate) -> bool:
    return (
        _is_folder_of(candidate, VIDEO_EXTENSIONS)
        or _has_frame_folders(candidate)
        or _is_table_of(candidate, "video", VIDEO_EXTENSIONS)
    )


def _has_sounds(candidate: Candidate) -> bool:
    return _is_folder_of(candidate, _SOUND_ONLY) or _is_table_of(candidate, "audio", _SOUND_ONLY)


def _has_frame_folders(candidate: Candidate) -> bool:
    """Whether every image is in a folder beneath a class's, in which the names count up from the start."""
    numbers, depth = defaultdict(list), len(candidate.path.parts)
    for file in candidate.files:
        if file.parent == candidate.path:
            continue
        levels = [name for name in file.parts[depth:-1] if not split_named(name)]
        if (
            len(levels) != 2
            or file.suffix.lower() not in IMAGE_EXTENSIONS
            or not (found := re.findall(r"\d+", file.stem))
        ):
            return False
        numbers[file.parent].append(int(found[-1]))
    classes = {folder.parent.name for folder in numbers}
    return (
        len(numbers) >= _FEWEST_FRAME_FOLDERS
        and not any(
            holds_annotations(name) or is_image_store(name)
            for name in classes | {each.name for each in numbers}
        )
        and all(
            min(own) <= 1 < len(own) == len(set(own)) == max(own) - min(own) + 1 for own in numbers.values()
        )
    )


FORMATS = [
    Format(
        "video",
        _plan_videos,
        _has_videos,
        {
            "--frames": {"type": count, "metavar": "N", "help": "the frames of a clip (default: 16)"},
            "--fps": {
                "type": float,
                "help": "the frames a second of a clip (default: spread over the video)",
            },
            "--folder-fps": {
                "type": float,
                "metavar": "FPS",
                "help": "the frames a second of folders of frames",
            },
            **_SHARED,
        },
    ),
    Format(
        "audio",
        _plan_sounds,
        _has_sounds,
        {
            "--rate": {"type": count, "metavar": "HZ", "help": "the model's sample rate (default: 16000)"},
            "--duration": _SECONDS | {"help": "the window that is taken of each sound"},
            "--channels": {"type": count, "metavar": "N", "help": "what sounds are mixed to (default: 1)"},
            **_SHARED,
        },
    ),
]
