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
from blocks.fields.tokens.settings import (
    Settings,
    is_wordpiece,
    model_limit,
    sides,
    token_text,
    with_settings,
)
from blocks.fields.tokens.tokenization import Tokenization, parsed
from blocks.sources.encodings import read_text

_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>")
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")
_ATTRIBUTES = (
    "pad_token",
    "eos_token",
    "unk_token",
    "padding_side",
    "truncation_side",
    "split_special_tokens",
)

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
        settings = {name: getattr(tokenizer, name, None) for name in _ATTRIBUTES}
        settings["model_max_length"] = _limit_of_object(tokenizer)
        return _described(_serialised(tokenizer.backend_tokenizer), settings, {})
    settings = {
        "model_max_length": (tokenizer.truncation or {}).get("max_length"),
        "split_special_tokens": getattr(tokenizer, "encode_special_tokens", False),
    }
    return _described(_serialised(tokenizer), settings, {})


def _limit_of_object(tokenizer: Any) -> int | None:
    """The limit that a `transformers` tokenizer states, or else that of the model that it was loaded from."""
    if (limit := model_limit({"model_max_length": tokenizer.model_max_length}, {})) is not None:
        return limit
    if not (name := tokenizer.name_or_path):
        return None
    is_local = Path(name).is_dir() or tokenizer.init_kwargs.get("is_local")
    find: Finder = partial(_in_folder, Path(name)) if is_local else partial(_on_hub, name)
    return model_limit(_settings(find("tokenizer_config.json")), _settings(find("config.json")))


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
    if source := file or (find("vocab.txt") if is_wordpiece(settings, model) else None):
        added = {}
        # Before this setting existed, two files of their own held what it holds.
        if "added_tokens_decoder" not in settings:
            settings |= _settings(find("special_tokens_map.json"))
            added = _settings(find("added_tokens.json"))
        definition = _definition(source) if file else _wordpiece(source, settings)
        try:
            definition = with_settings(definition, settings, model, added)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"The settings of the tokenizer {name!r} cannot be applied: {error!r}. Save or download it again."
            ) from error
        return _described(definition, settings, model)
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
        definition = read_text(file)
        parsed(definition, False)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise DataError(f"{file} is not a tokenizer.json: {error}. Save or download it again.") from error
    return definition


def _wordpiece(words: Path, settings: Settings) -> str:
    """Older BERT models come with a list of pieces only."""
    from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

    names = ("unk_token", "sep_token", "cls_token", "pad_token", "mask_token")
    specials: Settings = {name: token_text(settings[name]) for name in names if settings.get(name)}
    try:
        backend = BertWordPieceTokenizer(str(words), **specials)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise DataError(f"{words} is not a BERT vocabulary: {error}. Save or download it again.") from error
    return _serialised(backend)


def _described(definition: str, settings: Settings, model: Settings) -> Tokenization:
    splits_specials = bool(settings.get("split_special_tokens"))
    own = parsed(definition, splits_specials)

    def first_id(*tokens: Any, default: int) -> int:
        """Settings give a token as its id or as its text."""
        spelt = map(token_text, tokens)
        ids = (own.backend.token_to_id(each) if isinstance(each, str) else each for each in spelt)
        return next((each for each in ids if isinstance(each, int) and each >= 0), default)

    # GPT-2 has no pad token, and by custom pads with its end token. The attention mask hides either.
    pad_id = first_id(
        settings.get("pad_token"),
        model.get("pad_token_id"),
        own.padding.get("pad_token"),
        *_PAD_TOKENS,
        settings.get("eos_token"),
        model.get("eos_token_id"),
        *_END_TOKENS,
        default=0,
    )
    own_unknown = getattr(own.backend.model, "unk_token", None)
    unknown_id = first_id(own_unknown, settings.get("unk_token"), *_UNKNOWN_TOKENS, default=pad_id)
    pads, cuts = sides(own, settings, model)
    limit = model_limit(settings, model)
    return Tokenization(
        definition, pad_id, unknown_id, limit, pads == "left", cuts == "left", splits_specials
    )
