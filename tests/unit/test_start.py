"""What the command needs in order to start."""

import sys

from tests.cli import gpubox

AS_ON_WINDOWS = """
import importlib, pkgutil, sys
import fabric, filelock, gpubox, requests
from unittest import mock

with mock.patch.dict(sys.modules, dict.fromkeys(["fcntl", "grp", "pwd"])), mock.patch("sys.platform", "win32"):
    importlib.import_module("gpubox.onhost.runtime.posix")
    posix = sys.modules["gpubox.onhost.runtime.posix"]
sys.modules[posix.__name__] = posix
for module in pkgutil.walk_packages(gpubox.__path__, "gpubox."):
    print(module.name, *{"fcntl", "grp", "pwd"} & vars(importlib.import_module(module.name)).keys())
"""


def test_no_module_imports_what_windows_lacks():
    lines = gpubox("-c", AS_ON_WINDOWS, program=[sys.executable]).out.splitlines()
    assert "gpubox.onhost.runtime.jobs" in lines and [line for line in lines if " " in line] == []
