"""What the command imports, and when. How long that takes is the benchmark's to show."""

import re
import sys

import pytest

from tests.cli import GPUBOX, gpubox
from tests.lab.system import CHECKOUT


@pytest.mark.parametrize("program", [[GPUBOX], [sys.executable, CHECKOUT / "tasks.py"]])
def test_the_runbooks_settings_are_checked_with_no_step_imported(tmp_path, program):
    """The bad --forks ends it where the first connection would begin."""
    args = ["provision", "--host", "127.0.0.1:1", "--forks", "x"]
    said = gpubox(*args, program=program, env={"PYTHONPROFILEIMPORTTIME": 1}, cwd=tmp_path, code=2).err
    imported = set(re.findall(r"(?m)\| +([\w.]+)$", said))
    assert "gpubox.recipes.ninfer.settings" in imported and "--forks takes" in said
    assert not imported & {"gpubox.steps.step", "asyncio", "jinja2", "invoke.vendor.yaml"}


def test_what_invoke_was_imported_without_still_works(tmp_path):
    (tmp_path / "invoke.yaml").write_text("greeting: hello")
    script = """
from gpubox import quick_start
quick_start.begin()
import invoke, unittest.mock
config, context = invoke.Config(runtime_path="invoke.yaml"), invoke.MockContext(run="said")
config.load_runtime()
print(config.greeting, context.run("anything").stdout, isinstance(context.run, unittest.mock.Mock))
"""
    assert gpubox("-c", script, program=[sys.executable], cwd=tmp_path).out == "hello said True\n"
