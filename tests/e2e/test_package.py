"""Installed outside the checkout."""

import os
import shutil
import sys

import pytest

from tests.cli import REAL
from tests.lab.system import CHECKOUT, sh


@pytest.mark.parametrize("source", ["wheel", "git"] if REAL else ["git"])
def test_the_installed_command_provisions(box, tmp_path, source):
    copy = tmp_path / "copy"
    shutil.copytree(CHECKOUT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    if source == "wheel":
        sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, copy)
        wanted = next(tmp_path.glob("*.whl"))
    else:
        sh("sh", "-ec", "git init; git add .; git -c user.name=t -c user.email=t@example.invalid commit -m t", cwd=copy)
        wanted = f"git+file://{copy}"
    sh(sys.executable, "-m", "venv", tmp_path / "env")
    as_on_windows = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.symlinks", "GIT_CONFIG_VALUE_0": "false"}
    sh(tmp_path / "env/bin/pip", "install", "--no-compile", wanted, env=os.environ | as_on_windows)
    shutil.rmtree(copy)
    ran = box.inv("provision", settings={"serve.port": 9000}, program=[tmp_path / "env/bin/gpubox"], cwd="/")
    assert ran.busy == ["service", "verify"] and box.chat(port=9000)
