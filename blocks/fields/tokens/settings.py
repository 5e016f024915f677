"""What `transformers` makes of the settings that come with a tokenizer and its model."""

from typing import Any

from blocks.fields.tokens.tokenization import Parsed, parsed

Settings = dict[str, Any]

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


def is_wordpiece(settings: Settings, model: Settings) -> bool:
    return _family(settings, model) in _WORDPIECE


def sides(own: Parsed, settings: Settings, model: Settings) -> tuple[str, str]:
    """The side that is padded, and the side that is cut."""
    usual = "left" if _family(settings, model) in _PADDED_LEFT else "right"
    return (
        settings.get("padding_side") or own.padding.get("direction", usual),
        settings.get("truncation_side") or own.truncation.get("direction", "right"),
    )


def model_limit(settings: Settings, model: Settings) -> int | None:
    model = model.get("text_config") or model
    positions = model.get("max_position_embeddings") or model.get("n_positions")
    has_decoder = model.get("is_encoder_decoder") or model.get("model_type") in _DECODERS
    if isinstance(positions, int) and model.get("pad_token_id") == 1 and not has_decoder:
        # RoBERTa and its kin number their positions from just past the pad id.
        positions -= 2
    stated = (settings.get("model_max_length"), settings.get("max_len"), positions)
    return next((int(n) for n in stated if isinstance(n, int | float) and 0 < n < _PLACEHOLDER_LIMIT), None)


def token_text(token: Any) -> Any:
    """Settings give a token as its text, or as a dict that holds it."""
    return token.get("content") if isinstance(token, dict) else token


def with_settings(definition: str, settings: Settings, model: Settings, added: dict[str, int]) -> str:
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


def _changed_options(backend: Any, settings: Settings) -> list[tuple[str, str, Any]]:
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


def _missing_tokens(backend: Any, settings: Settings, added: dict[str, int]) -> list[Any]:
    """The tokens that the tokenizer does not yet keep whole, in the order of their ids."""
    from tokenizers import AddedToken

    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    specials = [*map(settings.get, _NAMED_TOKENS), *(extra.values() if isinstance(extra, dict) else extra)]
    special = {token_text(token): token for token in specials if token}
    numbered = {int(number): token for number, token in settings.get("added_tokens_decoder", {}).items()}
    numbered |= {number: text for text, number in added.items()}
    known = {token.content for token in backend.get_added_tokens_decoder().values()}
    missing = []
    for token in [*map(numbered.get, sorted(numbered)), *special.values()]:
        if (text := token_text(token)) not in known:
            known.add(text)
            given = token if isinstance(token, dict) else {}
            flags = {"normalized": text not in special} | {
                key: given[key] for key in _TOKEN_FLAGS if key in given
            }
            missing.append(
                AddedToken(text, **flags | {"special": text in special or given.get("special", False)})
            )
    return missing
