"""A recipe is its settings and an ordered list of steps. It does no I/O."""

from gpubox.recipes.registry import RECIPES
from gpubox.steps.recipe import Recipe

__all__ = ["RECIPES", "Recipe"]


def __getattr__(name: str) -> type[Recipe]:
    """An installed recipe's class by its name, imported only when it is asked for."""
    for key, entry_point in RECIPES.installed.items():
        if entry_point.attr == name:
            return RECIPES[key]
    raise AttributeError(name)
