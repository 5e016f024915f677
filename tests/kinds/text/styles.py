"""Chat templates in the styles of four families of models, each with its special tokens and its end of turn."""

LLAMA = """{{ bos_token }}
{%- for m in messages %}
{{- '<|start_header_id|>' + ('ipython' if m.role == 'tool' else m.role) + '<|end_header_id|>\\n\\n' }}
{%- if 'tool_calls' in m %}{{ m.tool_calls[0].function | tojson }}<|eom_id|>
{%- else %}{{ m.content | trim }}<|eot_id|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}{% endif %}"""

# The system message and the tools move to the last message of the user's, so no prefix of it is stable.
MISTRAL = """{%- set last = messages | selectattr('role', 'equalto', 'user') | list | last %}{{ bos_token }}
{%- for m in messages %}
{%- if m.role == 'user' %}
{%- if m is sameas last and tools %}[AVAILABLE_TOOLS] {{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}
{{- '[INST] ' + (messages[0].content + '\\n\\n' if m is sameas last and messages[0].role == 'system' else '') }}
{{- m.content }}[/INST]
{%- elif m.tool_calls %}[TOOL_CALLS] {{ m.tool_calls | map(attribute='function') | list | tojson }}</s>
{%- elif m.role == 'assistant' %} {{ m.content | trim }}</s>
{%- elif m.role == 'tool' %}[TOOL_RESULTS] {{ m.content }}[/TOOL_RESULTS]
{%- endif %}
{%- endfor %}"""

GEMMA = """{{ bos_token }}
{%- for m in messages %}
{%- if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}
{{- '<start_of_turn>' + ('model' if m.role == 'assistant' else 'user') + '\\n' }}
{%- if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}<end_of_turn>{% endgeneration %}
{%- else %}{{ m.content | trim }}<end_of_turn>{% endif %}{{ '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}"""

# Reasoning is kept only after the last message of the user's, and the last answer always has some.
QWEN = """{%- set seen = namespace(user=-1) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set seen.user = loop.index0 %}{% endif %}{% endfor %}
{%- if tools %}{{ '<|im_start|>system\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'assistant' %}
{%- set parts = m.content.split('</think>') %}
{%- set thought = parts[0].replace('<think>', '').strip('\\n') if parts | length > 1 else '' %}
{{- '<|im_start|>assistant\\n' }}
{%- if loop.index0 > seen.user and (loop.last or thought) %}
{{- '<think>\\n' + thought + '\\n</think>\\n\\n' }}{% endif %}
{{- parts[-1].lstrip('\\n') }}
{%- for call in m.tool_calls or [] %}{{ '<tool_call>\\n' + call.function | tojson + '\\n</tool_call>' }}{% endfor %}
{%- elif m.role == 'tool' %}{{ '<|im_start|>user\\n<tool_response>\\n' + m.content + '\\n</tool_response>' }}
{%- else %}{{ '<|im_start|>' + m.role + '\\n' + m.content }}
{%- endif %}{{ '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}
{%- if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}{% endif %}"""

SPECIAL_TOKENS = [
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>", "</s>", "[INST]", "[/INST]"),
    *("<start_of_turn>", "<end_of_turn>"),
]

STYLES = {
    "smol": (None, "{}<|im_end|>", None),
    "llama": (LLAMA, "{}<|eot_id|>", "{}<|eom_id|>"),
    "mistral": (MISTRAL, "{}</s>", "[TOOL_CALLS] [{}]</s>"),
    "gemma": (GEMMA, "{}<end_of_turn>", None),
    "qwen": (QWEN, "{}<|im_end|>", "<tool_call>\n{}\n</tool_call><|im_end|>"),
}
"""The template, how it writes an answer, and how it writes a call if it knows those."""
