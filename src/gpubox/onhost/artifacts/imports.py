"""Checking that a Python has all that a server imports. A wheel's list of its dependencies can be incomplete."""

from __future__ import annotations

import re
import tempfile

from ..runtime import commands
from ..runtime.errors import Failure
from ..system import systemd, units

DONE = "gpubox: all imported"
# A server's module may parse its arguments as it is imported, and --help then ends it before it starts.
SCRIPT = f"""
import importlib, os, sys
for name in sys.argv[1:]:
    sys.argv = [name, "--help"]
    try:
        importlib.import_module(name)
    except SystemExit as end:
        if end.code:
            raise
print("{DONE}", flush=True)
os._exit(0)  # with a card's libraries loaded, Python can crash as it exits
"""


def require_importable(python: str, modules: list[str], environment: dict[str, str], unit: str, fix: str) -> None:
    """Import the modules, which takes many seconds, unless a server is running from this Python."""
    if systemd.state(unit).running and units.on_disk(unit).argv[:1] == [python]:
        return
    with tempfile.TemporaryDirectory() as folder:  # for the logs that a module opens
        argv = commands.in_folder(folder, [python, "-B", "-c", SCRIPT, *modules])
        result = commands.stream(argv, lambda _: None, 240, environment)
    if DONE in result.lines:
        return
    if missing := re.findall(r"No module named '(\w+)", result.text):
        message = f"the server imports {missing[-1]}, which {python} lacks"
        raise Failure(message, fix.replace("{module}", missing[-1]), result.lines[-6:])
    raise Failure(f"{python} cannot import {' and '.join(modules)}", evidence=result.lines)
