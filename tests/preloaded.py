"""What the process that tests/forked.py forks has imported."""

import gc
import importlib
import pkgutil

import gpubox

for module in pkgutil.walk_packages(gpubox.__path__, "gpubox."):
    importlib.import_module(module.name)
for name in ("jinja2", "tqdm", "filelock", "tests.forked"):  # gpubox imports the first three only when it needs them
    importlib.import_module(name)
gc.freeze()  # or each fork's collector would touch, and so copy, all of that
