"""What the process that tests/forked.py forks has imported."""

import gc
import importlib
import pkgutil

import gpubox

for module in pkgutil.walk_packages(gpubox.__path__, "gpubox."):
    importlib.import_module(module.name)
importlib.import_module("tests.forked")
gc.freeze()  # or each fork's collector would touch, and so copy, all of that
