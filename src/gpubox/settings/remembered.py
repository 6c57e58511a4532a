"""Which of a run's settings its host remembers."""

from pathlib import Path
from typing import Any

from gpubox.onhost.runtime import redaction
from gpubox.onhost.server.remembered import Remembered
from gpubox.settings import references
from gpubox.settings.document import plain
from gpubox.settings.inventory import Entry
from gpubox.settings.layers import without
from gpubox.settings.secrets import variable_name

# ssh is the controller's. The others belong to the box or the instance, which keeps them through every release.
NOT_OF_A_RELEASE = ("ssh", "recipe", "instance", "gateway", "alerts")


def to_remember(entry: Entry[Any]) -> Remembered:
    recipe = entry.given["recipe"]
    settings = without(plain(entry.given), NOT_OF_A_RELEASE)
    if settings.get("serve", {}).get("auth") != "none":  # that a server needs a key is the instance's too
        settings = without(settings, ["serve.auth"])
    return {
        "recipe": entry.settings.recipe,
        "recipe_file": Path(recipe).name if recipe.endswith(".py") else "",
        "settings": public(settings),
    }


def public(value: Any, key: str = "") -> Any:
    """Strip URLs of their logins and tokens, and leave out secret variables, which the host holds elsewhere."""
    if isinstance(value, dict):
        items = {name: item for name, item in value.items() if not is_held(f"{key}.{name}", item)}
        return {name: public(item, f"{key}.{name}") for name, item in items.items()}
    if isinstance(value, list):
        return [public(item, key) for item in value]
    return redaction.public_url(value) if isinstance(value, str) else value


def is_held(key: str, value: Any) -> bool:
    name = variable_name(key)
    if not name:
        return False
    return redaction.is_secret(name, value) or redaction.is_removal(name, value) or bool(references.names_in(value))
