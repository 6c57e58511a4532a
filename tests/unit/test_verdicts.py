"""What gpubox makes of a command line, and of an answer."""

import pytest

from gpubox.onhost.server.answers import fault_of
from gpubox.operations.status import flags_of
from gpubox.recipes.paddleocr_vl.engine import MODULE
from gpubox.registry import DEFAULT, RECIPES
from gpubox.runner.assemble import from_settings, service_of
from gpubox.settings.inventory import Inventory
from gpubox.settings.secrets import Secrets


@pytest.mark.parametrize(
    "recipe, command, flags",
    [
        ("ninfer", "ninfer-serve /m --port 1", "--port 1"),
        ("llama-cpp", "llama-server --port 1 --jinja -m /m -c 2", "--port 1 --jinja -c 2"),
        ("llama-cpp", "llama-server --port 1 -hf o/n", "--port 1 -hf o/n"),
        ("paddleocr-vl", f"python -m {MODULE} --port 1 --model /m --workers 2", "--port 1 --workers 2"),
    ],
)
def test_status_shows_the_flags_on_both_sides_of_the_model(recipe, command, flags):
    _, steps = from_settings(Inventory([], RECIPES.find, DEFAULT).entry("", recipe, {}), Secrets())
    assert flags_of(service_of(steps).engine, command.split()) == flags.split()


NOISE = [
    '""""',
    "!!! ???",
    "\ufffd\ufffd",
    "GGGGGGGGGGGG",
    "the the the",
    "的的的的",
    "<unk>" * 9 + "<u",
    "The" + "!" * 31,
]
NOISE += ['<think>\n\n</think>\n""""', "<|channel|>analysis<|message|>??", "<|reserved_special_token_250|>" * 32]
SOUND = [
    "<think>The user wants a capital",
    "Paris.",
    "4",
    "10000",
    "2468",
    "你好，我是通义千问。",
    "Very, very, very good.",
    "The answer:\n--------\nParis it is",
]


@pytest.mark.parametrize("answer", NOISE + SOUND)
def test_noise_is_no_answer(answer):
    assert bool(fault_of(answer)) == (answer in NOISE)
