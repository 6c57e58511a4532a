"""Help that comes from the recipes. It imports them all, so it is made only when it is shown."""

import contextlib
import functools
import inspect

import msgspec

from gpubox.registry import RECIPES
from gpubox.runner.assemble import service_of
from gpubox.settings.secrets import Secrets
from gpubox.steps.gateway import with_gateway


def of_recipes() -> str:
    rows = [f"{name}: {(inspect.getdoc(kind) or '').splitlines()[0]}" for name, kind in RECIPES.working().items()]
    return "\n".join(["Recipes:", *(f"  {row}" for row in rows)])


@functools.cache
def of_steps() -> dict[str, dict[str, str]]:
    """Return what the step of each name does, by recipe."""
    found: dict[str, dict[str, str]] = {}
    for name, kind in RECIPES.working().items():
        with contextlib.suppress(Exception):  # a recipe that has no steps without settings has no help for them
            recipe = msgspec.convert({"recipe": name, "gateway": {"port": 8443}}, kind)
            steps = recipe.steps(recipe.host_of("user", "user", "~", Secrets()))
            for step in with_gateway(steps, service_of(steps)):
                found.setdefault(step.name, {})[name] = step.help
    return found


def of_step(name: str) -> str:
    texts = of_steps().get(name, {})
    first = next(iter(texts.values()), "Run this step alone.")
    return "\n".join([first, "", *(f"{recipe}: {text}" for recipe, text in texts.items())])
