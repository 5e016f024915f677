"""Finding a trained tokenizer, its pad id and its model's limit, without `transformers`."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

from blocks.core.checks import bad_value, require_choice
from blocks.core.errors import DataError
from blocks.io.text import read_text
from blocks.kinds.text.tokenization import Ends, Parsed, Tokenization, parsed

if TYPE_CHECKING:
    from tokenizers import AddedToken, Tokenizer
    from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer
    from typing_extensions import TypeIs

Settings = dict[str, Any]
"""The content of a tokenizer_config.json or a config.json."""
Finder = Callable[[str], Path | None]

# Hugging Face writes 1e30 where a tokenizer has no limit.
_PLACEHOLDER_LIMIT = 10**9
_WORDPIECE = ("bert", "distilbert", "electra")
_PADDED_LEFT = ("llama", "codellama", "cohere", "cohere2", "gemma", "gemma2", "gemma3", "siglip2", "xlnet")
# `transformers` has these split on white space first, even where their tokenizer.json does not.
_SPLIT_ON_SPACES = ("t5", "xlmroberta", "xlm-roberta")
# These take a tokenizer.json as it is.
_GENERIC = ("", "pretrained", "tokenizersbackend")
# They have RoBERTa's pad id, but not its positions.
_DECODERS = ("opt", "xglm", "biogpt")
_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>")
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")
_USUAL_SPELLINGS = {
    "bos_token": ("<s>", "<|begin_of_text|>"),
    "eos_token": _END_TOKENS,
    "unk_token": _UNKNOWN_TOKENS,
    "sep_token": ("[SEP]",),
    "pad_token": _PAD_TOKENS,
    "cls_token": ("[CLS]",),
    "mask_token": ("[MASK]", "<mask>"),
}
_ATTRIBUTES = (*_NAMED_TOKENS, "padding_side", "truncation_side", "split_special_tokens", "chat_template")


class FastTokenizer(Protocol):
    """A `transformers` tokenizer that wraps one of `tokenizers`."""

    model_max_length: int
    name_or_path: str
    init_kwargs: Settings

    @property
    def backend_tokenizer(self) -> "Tokenizer": ...


TokenizerLike: TypeAlias = Union[str, os.PathLike[str], "Tokenizer", FastTokenizer]
SpecialTokens: TypeAlias = Iterable[str] | Mapping[str, str]
"""Tokens to add; or tokens by their role, as in `{"pad_token": "<pad>"}`."""


def require_tokenizer(tokenizer: object) -> None:
    """Refuse what cannot be a tokenizer, without reading or downloading anything."""
    if isinstance(tokenizer, str | os.PathLike) and os.fspath(tokenizer).strip():
        return
    is_class = isinstance(tokenizer, type)
    if not is_class and (hasattr(tokenizer, "backend_tokenizer") or hasattr(tokenizer, "to_str")):
        return
    loaded = sys.modules.get("transformers.tokenization_utils_base")
    if loaded and isinstance(tokenizer, loaded.PreTrainedTokenizerBase):
        raise DataError(
            f"{type(tokenizer).__name__} is a slow tokenizer, written in Python: it gives no offsets and "
            "cannot be saved with the loaders. Pass one whose `is_fast` is True."
        )
    wanted = "a Hugging Face name, a folder, a `tokenizers` or `transformers` tokenizer, or None"
    raise bad_value("tokenizer", tokenizer, wanted)


def require_trained(tokenizer: object) -> None:
    """For a model that has a tokenizer of its own, which no word vocabulary could stand in for."""
    if tokenizer is None:
        raise DataError(
            "`tokenizer` is required. Pass the model's name on Hugging Face, its folder, or its tokenizer."
        )
    require_tokenizer(tokenizer)


def require_special_tokens(given: SpecialTokens | None) -> tuple[str, ...] | dict[str, str] | None:
    if given is None:
        return None
    is_several = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
    texts = tuple(given.values() if isinstance(given, Mapping) else given if is_several else ())
    if not is_several or not all(isinstance(text, str) and text.strip() for text in texts):
        wanted = 'a list of strings, such as ["<e1>"], or a dict such as {"pad_token": "<pad>"}'
        raise bad_value("special_tokens", given, wanted)
    if isinstance(given, Mapping):
        return {require_choice("special_tokens", name, _NAMED_TOKENS): text for name, text in given.items()}
    return texts


def with_special_tokens(known: Tokenization, tokens: SpecialTokens | None) -> Tokenization:
    """Those that are new get the next ids, as from `add_special_tokens` in `transformers`."""
    from tokenizers import Tokenizer

    if not tokens:
        return known
    named = dict(tokens) if isinstance(tokens, Mapping) else {}
    backend = Tokenizer.from_str(known.definition)
    backend.add_special_tokens(list(named.values() or tokens))
    return replace(
        known,
        definition=backend.to_str(),
        pad_id=backend.get_vocab()[named["pad_token"]] if "pad_token" in named else known.pad_id,
        named_tokens=tuple((dict(known.named_tokens) | named).items()),
    )


def load_tokenization(tokenizer: TokenizerLike, special_tokens: SpecialTokens | None = None) -> Tokenization:
    """A copy of a tokenizer given as a name, a path or an object."""
    return with_special_tokens(_loaded(tokenizer), special_tokens)


def target_ends(tokenizer: TokenizerLike, known: Tokenization) -> Ends:
    """What stands around a target, where that is not what stands around an input."""
    ends = known.ends()
    if (
        hasattr(tokenizer, "tgt_lang")
        or known.backend.token_to_id("eng_Latn")
        or known.backend.token_to_id("en_XX")
    ):
        if not getattr(tokenizer, "tgt_lang", None) or not callable(tokenizer):
            raise DataError(
                "This tokenizer marks a target with its language. Pass the object, made with both: "
                "AutoTokenizer.from_pretrained(name, src_lang=..., tgt_lang=...)."
            )
        encoded = tokenizer(text_target="a", return_special_tokens_mask=True)
        ids, is_special = encoded["input_ids"], encoded["special_tokens_mask"]
        return Ends(tuple(ids[: is_special.index(0)]), tuple(ids[len(ids) - is_special[::-1].index(0) :]))
    # Whisper puts this one before the labels by itself.
    is_whisper = ends.before[:1] == (known.backend.token_to_id("<|startoftranscript|>"),)
    return Ends(ends.before[is_whisper:], ends.after)


def ctc_tokenization(tokenizer: TokenizerLike) -> Tokenization | None:
    """One id for each character, if this is the tokenizer of a CTC model such as wav2vec 2.0. The blank pads."""
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

    names = ("word_delimiter_token", "unk_token", "pad_token")
    if isinstance(tokenizer, str | os.PathLike):
        find = finder(os.fspath(tokenizer))
        settings, model = read_settings(find("tokenizer_config.json")), read_settings(find("config.json"))
        is_ctc = _family(settings, model) == "wav2vec2ctc" or (
            "ForCTC" in str(model.get("architectures")) and not settings.get("tokenizer_class")
        )
        if not (is_ctc or Path(tokenizer).name == "vocab.json") or (file := find("vocab.json")) is None:
            return None
        vocab = read_settings(file)
    elif type(tokenizer).__name__ == "Wav2Vec2CTCTokenizer":
        settings, vocab = {name: str(getattr(tokenizer, name)) for name in names}, vars(tokenizer)["encoder"]
    else:
        return None
    spellings = ("|",), _UNKNOWN_TOKENS, _PAD_TOKENS
    space, unknown, blank = (
        next((text for text in (_token_text(settings.get(name)), *usual) if text in vocab), None)
        for name, usual in zip(names, spellings, strict=True)
    )
    if space is None or blank is None:
        raise DataError(
            "A CTC vocabulary needs a word delimiter, such as '|', and a pad token as its blank. If it holds "
            "several languages, pass AutoTokenizer.from_pretrained(name, target_lang=...)."
        )
    backend = Tokenizer(models.WordLevel(vocab, unk_token=unknown or blank))
    backend.normalizer = normalizers.Replace(" ", space)
    backend.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    backend.decoder = decoders.Sequence([decoders.Replace(space, " "), decoders.Fuse()])
    backend.add_special_tokens([token for token in vocab if len(token) > 1 and token[0] in "<["])
    return Tokenization(backend.to_str(), vocab[blank], vocab[unknown or blank])


def _loaded(tokenizer: TokenizerLike) -> Tokenization:
    if isinstance(tokenizer, str | os.PathLike):
        return _from_files(os.fspath(tokenizer))
    if _is_fast(tokenizer):
        settings = {name: getattr(tokenizer, name, None) for name in _ATTRIBUTES}
        settings["model_max_length"] = _limit_of_object(tokenizer)
        return _described(_serialised(tokenizer.backend_tokenizer), settings, {})
    settings = {
        "model_max_length": (tokenizer.truncation or {}).get("max_length"),
        "split_special_tokens": getattr(tokenizer, "encode_special_tokens", False),
    }
    return _described(_serialised(tokenizer), settings, {})


def _is_fast(tokenizer: object) -> "TypeIs[FastTokenizer]":
    return hasattr(tokenizer, "backend_tokenizer")


def _limit_of_object(tokenizer: FastTokenizer) -> int | None:
    """The limit that a `transformers` tokenizer states, or else that of the model that it was loaded from."""
    if (limit := _model_limit({"model_max_length": tokenizer.model_max_length}, {})) is not None:
        return limit
    if not (name := tokenizer.name_or_path):
        return None
    is_local = Path(name).is_dir() or tokenizer.init_kwargs.get("is_local")
    find: Finder = partial(_in_folder, Path(name)) if is_local else partial(_on_hub, name)
    return _model_limit(read_settings(find("tokenizer_config.json")), read_settings(find("config.json")))


def _serialised(backend: "Tokenizer | BertWordPieceTokenizer") -> str:
    try:
        return str(backend.to_str())
    except Exception as error:
        raise DataError(
            f"The tokenizer cannot be copied: {error}. Pass one with no parts written in Python."
        ) from error


def finder(name: str) -> Finder:
    """What finds the files of a model, given its name, its folder or one of them."""
    path = Path(name).expanduser()
    if path.is_file():
        return partial(_in_folder, path.parent)
    return partial(_in_folder, path) if path.is_dir() else partial(_on_hub, name)


def _from_files(name: str) -> Tokenization:
    path, find = Path(name).expanduser(), finder(name)
    is_local = path.exists()
    file = path if path.is_file() else find("tokenizer.json")
    settings, model = read_settings(find("tokenizer_config.json")), read_settings(find("config.json"))
    if source := file or (find("vocab.txt") if _family(settings, model) in _WORDPIECE else None):
        added = {}
        # Before this setting existed, two files of their own held what it holds.
        if "added_tokens_decoder" not in settings:
            settings |= read_settings(find("special_tokens_map.json"))
            added = read_settings(find("added_tokens.json"))
        settings["chat_template"] = _template_files(find) or settings.get("chat_template")
        definition = _definition(source) if file else _wordpiece(source, settings)
        try:
            definition = _with_settings(definition, settings, model, added)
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


def _template_files(find: Finder) -> dict[str, str]:
    if (usual := find("chat_template.jinja")) is None:
        return {}
    files = {"default": usual, "tool_use": find("additional_chat_templates/tool_use.jinja")}
    return {name: read_text(file) for name, file in files.items() if file is not None}


def _in_folder(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None


def _on_hub(name: str, file: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError

    try:
        return Path(hf_hub_download(name, file))
    except (OSError, EntryNotFoundError, HFValidationError):
        return None


def read_settings(file: Path | None) -> Settings:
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
    specials: Settings = {name: _token_text(settings[name]) for name in names if settings.get(name)}
    try:
        backend = BertWordPieceTokenizer(str(words), **specials)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise DataError(f"{words} is not a BERT vocabulary: {error}. Save or download it again.") from error
    return _serialised(backend)


def _described(definition: str, settings: Settings, model: Settings) -> Tokenization:
    splits_specials = bool(settings.get("split_special_tokens"))
    own = parsed(definition, splits_specials)

    def first_id(*tokens: object, default: int) -> int:
        """Settings give a token as its id or as its text."""
        spelt = map(_token_text, tokens)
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
    pads, cuts = _sides(own, settings, model)
    limit = _model_limit(settings, model)
    templates = settings.get("chat_template") or {}
    if isinstance(templates, list):
        templates = {each["name"]: each["template"] for each in templates}
    return Tokenization(
        definition,
        pad_id,
        unknown_id,
        limit,
        pads == "left",
        cuts == "left",
        splits_specials,
        tuple(_named_tokens(own.backend, settings, model)),
        (("default", templates),) if isinstance(templates, str) else tuple(templates.items()),
    )


def _named_tokens(backend: "Tokenizer", settings: Settings, model: Settings) -> Iterator[tuple[str, str]]:
    """Where the settings are silent, `transformers` has the defaults of the tokenizer's class."""
    added = {number: token.content for number, token in backend.get_added_tokens_decoder().items()}
    for name, usual in _USUAL_SPELLINGS.items():
        number = model.get(f"{name}_id")
        of_model = added.get(number) if isinstance(number, int) else None
        default = of_model or next((text for text in usual if text in added.values()), None)
        if text := _token_text(settings.get(name, default)):
            yield name, str(text)


def _sides(own: Parsed, settings: Settings, model: Settings) -> tuple[str, str]:
    """The side that is padded, and the side that is cut."""
    usual = "left" if _family(settings, model) in _PADDED_LEFT else "right"
    return (
        settings.get("padding_side") or own.padding.get("direction", usual),
        settings.get("truncation_side") or own.truncation.get("direction", "right"),
    )


def _model_limit(settings: Settings, model: Settings) -> int | None:
    model = model.get("text_config") or model
    positions = model.get("max_position_embeddings") or model.get("n_positions")
    has_decoder = model.get("is_encoder_decoder") or model.get("model_type") in _DECODERS
    if isinstance(positions, int) and model.get("pad_token_id") == 1 and not has_decoder:
        # RoBERTa and its kin number their positions from just past the pad id.
        positions -= 2
    # Whisper's tokenizer states more than its decoder takes.
    stated = (
        model.get("max_target_positions"),
        settings.get("model_max_length"),
        settings.get("max_len"),
        positions,
    )
    return next((int(n) for n in stated if isinstance(n, int | float) and 0 < n < _PLACEHOLDER_LIMIT), None)


def _token_text(token: object) -> Any:
    """Settings give a token as its text, or as a dict that holds it."""
    return token.get("content") if isinstance(token, dict) else token


def _with_settings(definition: str, settings: Settings, model: Settings, added: dict[str, int]) -> str:
    """A tokenizer.json with the options of `settings`, their tokens, and those of an added_tokens.json."""
    from tokenizers import Tokenizer, pre_tokenizers

    backend = parsed(definition, False).backend
    family = _family(settings, model)
    options = [] if family in _GENERIC else _changed_options(backend, settings)
    lacks_split = family in _SPLIT_ON_SPACES and type(backend.pre_tokenizer).__name__ == "Metaspace"
    tokens = _missing_tokens(backend, settings, added)
    # Copying a large vocabulary takes a second, and most tokenizers need no change.
    if not (options or tokens or lacks_split):
        return definition
    backend = Tokenizer.from_str(definition)
    for step, name, value in options:
        setattr(getattr(backend, step), name, value)
    if lacks_split:
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), backend.pre_tokenizer]
        )
    backend.add_tokens(tokens)
    return str(backend.to_str())


def _family(settings: Settings, model: Settings) -> str:
    """The name of the tokenizer's class, as "bert" for `BertTokenizerFast`; or else the model's type."""
    if named := settings.get("tokenizer_class") or model.get("tokenizer_class"):
        return str(named).removesuffix("Fast").removesuffix("Tokenizer").lower()
    return str(model.get("model_type", ""))


def _changed_options(backend: "Tokenizer", settings: Settings) -> list[tuple[str, str, object]]:
    """The step, name and value of each option that `settings` states otherwise than the tokenizer has it."""
    stated = []
    if type(backend.normalizer).__name__ == "BertNormalizer":
        stated += [
            ("normalizer", name, settings[key]) for key, name in _BERT_OPTIONS.items() if key in settings
        ]
    if isinstance(adds_space := settings.get("add_prefix_space"), bool):
        splitter = type(backend.pre_tokenizer).__name__
        if splitter == "ByteLevel":
            stated.append(("pre_tokenizer", "add_prefix_space", adds_space))
        elif splitter == "Metaspace" and not adds_space:
            stated.append(("pre_tokenizer", "prepend_scheme", "never"))
    return [
        (step, name, value) for step, name, value in stated if getattr(getattr(backend, step), name) != value
    ]


def _missing_tokens(backend: "Tokenizer", settings: Settings, added: dict[str, int]) -> list["AddedToken"]:
    """The tokens that the tokenizer does not yet keep whole, in the order of their ids."""
    from tokenizers import AddedToken

    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    specials = [*map(settings.get, _NAMED_TOKENS), *(extra.values() if isinstance(extra, dict) else extra)]
    special = {_token_text(token): token for token in specials if token}
    numbered = {int(number): token for number, token in settings.get("added_tokens_decoder", {}).items()}
    numbered |= {number: text for text, number in added.items()}
    known = {token.content for token in backend.get_added_tokens_decoder().values()}
    missing = []
    for token in [*map(numbered.get, sorted(numbered)), *special.values()]:
        if (text := _token_text(token)) not in known:
            known.add(text)
            given = token if isinstance(token, dict) else {}
            flags = {"normalized": text not in special} | {
                key: given[key] for key in _TOKEN_FLAGS if key in given
            }
            missing.append(
                AddedToken(text, **flags | {"special": text in special or given.get("special", False)})
            )
    return missing
