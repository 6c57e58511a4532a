"""Starting the command quickly. Most of an unchanged run is imports; each figure is what a trick saves of one."""

import gc
import importlib
import sys
from types import ModuleType

# Invoke imports these for its test helpers and for an invoke.yaml, and calls one function of each.
SELDOM_USED = {"unittest.mock": "Mock", "invoke.vendor.yaml": "safe_load"}


def placeholder(name: str, function: str) -> ModuleType:
    """A module with one function, which imports the real module when it is called."""

    def call(*args: object, **kwargs: object) -> object:
        return getattr(importlib.import_module(name), function)(*args, **kwargs)

    module = ModuleType(name)
    setattr(module, function, call)
    return module


def import_invoke() -> None:
    """Without what it seldom uses, asyncio among it (7%)."""
    absent = SELDOM_USED.keys() - sys.modules.keys()
    sys.modules.update({name: placeholder(name, SELDOM_USED[name]) for name in absent})
    importlib.import_module("invoke")
    for name in absent:
        del sys.modules[name]


def begin() -> None:
    gc.set_threshold(200_000)  # importing makes many objects and no garbage (4%)
    import_invoke()
