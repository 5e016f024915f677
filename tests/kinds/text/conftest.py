import json

import pytest

from tests.kinds.text.styles import SPECIAL_TOKENS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smol(hub):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub(SMOL))


@pytest.fixture(scope="session")
def styled(hub):
    """SmolLM2's tokenizer, with the special tokens of the other styles. Like Llama's, it adds a beginning token."""
    from tokenizers.processors import TemplateProcessing
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(hub(SMOL), bos_token="<|endoftext|>")
    tokenizer.add_special_tokens({"additional_special_tokens": SPECIAL_TOKENS})
    template = TemplateProcessing("<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    tokenizer.backend_tokenizer.post_processor = template
    return tokenizer


@pytest.fixture(scope="session")
def gpt2(hub):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub("openai-community/gpt2"))


@pytest.fixture(scope="session")
def instructions(data):
    return json.loads((data / "instructions/preferences.json").read_text())


@pytest.fixture(scope="session")
def chats(data):
    return json.loads((data / "chats/tool_calls.json").read_text())
