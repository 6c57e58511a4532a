"""Rules about the source that the import linter cannot state."""

import ast
import re
import sys

import pytest

from gpubox.recipes.llama_cpp import memory
from gpubox.recipes.llama_cpp import settings as llama
from gpubox.recipes.ninfer import flags as ninfer
from gpubox.recipes.ninfer.engine import NinferEngine
from gpubox.recipes.paddleocr_vl import settings as paddle
from gpubox.registry import RECIPES
from tests.lab.system import CHECKOUT

BELOW_RECIPES = "steps engine remote report diagnosis settings onhost".split()
OUR_OWN_TOO = {"--host", "--model"}


def texts_below_recipes():
    """Every string in the code, docstrings apart."""
    for path in (path for layer in BELOW_RECIPES for path in (CHECKOUT / "src/gpubox" / layer).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
        constants = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
        yield from (value for value in constants if isinstance(value, str | bytes))


def test_no_layer_below_the_recipes_knows_an_engines_flag_or_message():
    tables = [*llama.TABLE, *memory.EXTRAS, *paddle.TABLE]
    flags = {*ninfer.FLAGS, *llama.REFUSED, *paddle.REFUSED, *(name for flag in tables for name in flag.names)}
    code = "\n".join(map(str, texts_below_recipes()))
    assert flags & set(re.findall(r"--[\w-]+", code)) == OUR_OWN_TOO
    landmarks = [word for recipe in RECIPES.values() for word in recipe.log_format.landmarks]
    assert [text for text in (NinferEngine.health.busy, NinferEngine.health.dead, *landmarks) if text in code] == []


@pytest.mark.parametrize(
    "path", sorted((CHECKOUT / "src/gpubox/onhost").rglob("*.py")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_host_code_needs_only_python_3_8_and_its_standard_library(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 8))):
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            assert (getattr(node, "module", None) or node.names[0].name).split(".")[0] in sys.stdlib_module_names
