"""Module paths that a release offered to recipe authors, and where each module is now."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

ALIASES = {
    "gpubox.onhost.apt": "gpubox.onhost.system.apt",
    "gpubox.onhost.cmake": "gpubox.onhost.artifacts.cmake",
    "gpubox.onhost.gpus": "gpubox.onhost.system.gpus",
    "gpubox.onhost.server": "gpubox.onhost.serving.server",
    "gpubox.onhost.units": "gpubox.onhost.system.units",
    "gpubox.onhost.venv": "gpubox.onhost.artifacts.venv",
    "gpubox.recipes.ninfer_engine": "gpubox.recipes.ninfer.engine",
    "gpubox.recipes.ninfer_flags": "gpubox.recipes.ninfer.flags",
    "gpubox.recipes.ninfer_settings": "gpubox.recipes.ninfer.settings",
    "gpubox.recipes.recipe": "gpubox.steps.recipe",
    "gpubox.steps.engine": "gpubox.recipes.first_engine",
}


class Aliases:
    """An import hook that gives the very same module under its old name."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in ALIASES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(ALIASES[module.__name__])
