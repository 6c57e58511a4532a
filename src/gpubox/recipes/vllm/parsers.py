"""Which of vLLM's parsers read a model's tool calls and its reasoning.

The chat template shows the format that the model was trained to write, so it tells more than the model's name does.
"""

import re

from gpubox.api import Traits

# A template's marks, and the parser for them. The first row whose marks are all there counts.
TOOL_PARSERS = [
    (["<|tool_call>"], "gemma4"),
    (["<|channel|>"], "openai"),
    (["<minimax:tool_call>"], "minimax_m2"),
    (["<seed:tool_call>"], "seed_oss"),
    (["<|tool_calls_section_begin|>"], "kimi_k2"),
    (["<tool_call>", "<arg_key>"], "glm45"),
    (["<tool_call>", "<function="], "qwen3_coder"),
    (["<tool_call>", "arguments"], "hermes"),
    (["[TOOL_CALLS]"], "mistral"),
    (["<｜tool▁calls▁begin｜>", "```json", "tools"], "deepseek_v3"),
    (["<｜tool▁calls▁begin｜>", "```json"], None),  # it shows earlier calls, but tells the model of no tools
    (["<｜tool▁calls▁begin｜>", "thinking"], "deepseek_v31"),
    (["<|start_header_id|>", "ipython", "tools"], "llama3_json"),
]
# The reasoning parser that goes with a tool parser, whether or not a request turns thinking on.
REASONING_BY_TOOL_PARSER = {"gemma4": "gemma4", "seed_oss": "seed_oss", "deepseek_v31": "deepseek_v3"}
THINKS_UNLESS_TOLD = r"enable_thinking is defined and (not enable_thinking|enable_thinking is false)"


def tool_parser(traits: Traits) -> str | None:
    if traits["config"].keys() >= {"dim", "n_kv_heads"}:  # Mistral's own format, for which vLLM uses no template
        return "mistral"
    return next((name for marks, name in TOOL_PARSERS if all(mark in traits["template"] for mark in marks)), None)


def reasoning_parser(traits: Traits) -> str | None:
    """Most parsers take all text before </think> for reasoning, so a model that may not think must have none."""
    tools = tool_parser(traits) or ""
    if tools in REASONING_BY_TOOL_PARSER:
        return REASONING_BY_TOOL_PARSER[tools]
    _, found, answer_start = traits["template"].rpartition("add_generation_prompt")
    if not (found and "<think>" in answer_start):
        return None
    if re.search(THINKS_UNLESS_TOLD, answer_start):
        return "glm45" if tools == "glm45" else "qwen3"
    always_thinks = "thinking" not in answer_start and "</think>" not in answer_start
    if always_thinks:
        return "minimax_m2" if tools == "minimax_m2" else "deepseek_r1"
    return None
