"""Finding a trained tokenizer, its pad id and its model's limit, without `transformers`."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.fields.tokens.tokenization import Tokenization, parsed

# Hugging Face writes 1e30 where a tokenizer has no limit.
_PLACEHOLDER_LIMIT = 10**9
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>")
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")
_WORDPIECE_MODELS = ("bert", "distilbert", "electra")
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer")

Settings = dict[str, Any]
Finder = Callable[[str], Path | None]


def require_tokenizer(tokenizer: Any) -> None:
    """Refuse what cannot be a tokenizer, without reading or downloading anything."""
    if isinstance(tokenizer, str | os.PathLike) and os.fspath(tokenizer).strip():
        return
    is_class = isinstance(tokenizer, type)
    if not is_class and (hasattr(tokenizer, "backend_tokenizer") or hasattr(tokenizer, "to_str")):
        return
    if not is_class and isinstance(tokenizer, _transformers_base()):
        raise DataError(
            f"{type(tokenizer).__name__} is a slow tokenizer, written in Python: it gives no offsets and "
            "cannot be saved with the loaders. Pass one whose `is_fast` is True."
        )
    wanted = "a Hugging Face name, a folder, a `tokenizers` or `transformers` tokenizer, or None"
    raise bad_value("tokenizer", tokenizer, wanted)


def load_tokenization(tokenizer: Any) -> Tokenization:
    """A copy of a tokenizer given as a name, a path or an object."""
    if isinstance(tokenizer, str | os.PathLike):
        return _from_files(os.fspath(tokenizer))
    if hasattr(tokenizer, "backend_tokenizer"):
        names = ("pad_token", "eos_token", "unk_token", "model_max_length")
        settings = {name: getattr(tokenizer, name) for name in names}
        return _described(_serialised(tokenizer.backend_tokenizer), settings, {})
    settings = {
        "pad_token": (tokenizer.padding or {}).get("pad_token"),
        "model_max_length": (tokenizer.truncation or {}).get("max_length"),
    }
    return _described(_serialised(tokenizer), settings, {})


def _transformers_base() -> type | tuple[()]:
    module = sys.modules.get("transformers.tokenization_utils_base")
    return () if module is None else module.PreTrainedTokenizerBase


def _serialised(backend: Any) -> str:
    try:
        return str(backend.to_str())
    except Exception as error:
        raise DataError(
            f"The tokenizer cannot be copied: {error}. Pass one with no parts written in Python."
        ) from error


def _from_files(name: str) -> Tokenization:
    path = Path(name).expanduser()
    is_file = path.is_file()
    folder = path.parent if is_file else path
    is_local = is_file or path.is_dir()
    find: Finder = partial(_in_folder, folder) if is_local else partial(_on_hub, name)
    file = path if is_file else find("tokenizer.json")
    settings, model = _settings(find("tokenizer_config.json")), _settings(find("config.json"))
    if file is not None:
        return _described(_definition(file), settings, model)
    if _is_wordpiece(settings, model) and (words := find("vocab.txt")):
        return _described(_wordpiece(words, settings), settings, model)
    if settings or model:
        raise DataError(
            f"{name!r} has no tokenizer.json. Load its tokenizer with "
            f"transformers.AutoTokenizer.from_pretrained({name!r}), and pass that as tokenizer=."
        )
    cause = (
        "that folder has no tokenizer.json"
        if is_local
        else "there is no such folder, and no such model could be downloaded from Hugging Face"
    )
    raise DataError(
        f"The tokenizer {name!r} cannot be found: {cause}. Check the spelling, the network and, for a "
        "private model, your login. tokenizer=None fits a word vocabulary and needs no download."
    )


def _in_folder(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None


def _on_hub(name: str, file: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError

    try:
        return Path(hf_hub_download(name, file))
    except (OSError, EntryNotFoundError, HFValidationError):
        return None


def _settings(file: Path | None) -> Settings:
    try:
        return {} if file is None else dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"{file} cannot be read as JSON: {error}. Save or download it again.") from error


def _definition(file: Path) -> str:
    try:
        definition = file.read_text(encoding="utf-8-sig")
        parsed(definition)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise DataError(f"{file} is not a tokenizer.json: {error}. Save or download it again.") from error
    return definition


def _is_wordpiece(settings: Settings, model: Settings) -> bool:
    if named := settings.get("tokenizer_class") or model.get("tokenizer_class"):
        return named.removesuffix("Fast") in _WORDPIECE_CLASSES
    return model.get("model_type") in _WORDPIECE_MODELS


def _wordpiece(words: Path, settings: Settings) -> str:
    """Older BERT models come with a list of pieces only."""
    from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

    try:
        backend = BertWordPieceTokenizer(
            str(words),
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        )
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise DataError(f"{words} is not a BERT vocabulary: {error}. Save or download it again.") from error
    return _serialised(backend)


def _described(definition: str, settings: Settings, model: Settings) -> Tokenization:
    def first_id(*tokens: Any, default: int) -> int:
        ids = (_token_id(definition, token) for token in tokens)
        return next((each for each in ids if each is not None), default)

    # GPT-2 has no pad token, and by custom pads with its end token. The attention mask hides either.
    pad_id = first_id(
        settings.get("pad_token"),
        model.get("pad_token_id"),
        *_PAD_TOKENS,
        settings.get("eos_token"),
        model.get("eos_token_id"),
        *_END_TOKENS,
        default=0,
    )
    own_unknown = getattr(parsed(definition).model, "unk_token", None)
    unknown_id = first_id(own_unknown, settings.get("unk_token"), *_UNKNOWN_TOKENS, default=pad_id)
    return Tokenization(definition, pad_id, unknown_id, _limit(settings, model))


def _token_id(definition: str, token: Any) -> int | None:
    """Settings give a token as its text, its id, or a dict that holds its text."""
    if isinstance(token, dict):
        token = token.get("content")
    if isinstance(token, str):
        token = parsed(definition).token_to_id(token)
    return token if isinstance(token, int) and token >= 0 else None


def _limit(settings: Settings, model: Settings) -> int | None:
    positions = model.get("max_position_embeddings") or model.get("n_positions")
    if isinstance(positions, int) and model.get("pad_token_id") == 1:
        # RoBERTa and its kin number their positions from just past the pad id.
        positions -= 2
    stated = (settings.get("model_max_length"), settings.get("max_len"), positions)
    return next((int(n) for n in stated if isinstance(n, int | float) and 0 < n < _PLACEHOLDER_LIMIT), None)
