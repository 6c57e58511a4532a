"""Which of a run's settings its host remembers."""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from gpubox.onhost.runtime import redaction
from gpubox.onhost.server.remembered import Remembered
from gpubox.settings import references
from gpubox.settings.common import GatewaySettings
from gpubox.settings.document import plain
from gpubox.settings.inventory import Entry
from gpubox.settings.layers import without
from gpubox.settings.secrets import engine_variable, is_secret_variable, variable_name

# ssh is the controller's. The host keeps the others in places of their own.
NOT_REMEMBERED = ("ssh", "recipe", "instance", "alerts", "gateway.keys")


def to_remember(entry: Entry[Any]) -> Remembered:
    recipe = entry.given["recipe"]
    settings = without(plain(entry.given), NOT_REMEMBERED)
    if settings.get("serve", {}).get("auth") != "none":  # the host has its own record that a server needs a key
        settings = without(settings, ["serve.auth"])
    gateway = settings.get("gateway", {})
    # The defaults are left out, so that settings which are read back from the gateway give the same record.
    needless = [f"gateway.{key}" for key, usual in asdict(GatewaySettings()).items() if gateway.get(key) == usual]
    if gateway.get("port") == "none":
        needless.append("gateway.port")
    if gateway.get("pool") == "none":
        needless += ["gateway.pool", "gateway.address", "gateway.peer_address", "gateway.peer_port"]
    return {
        "recipe": entry.settings.recipe,
        "recipe_file": Path(recipe).name if recipe.endswith(".py") else "",
        "settings": public(without(settings, needless)),
    }


def public(value: Any, key: str = "") -> Any:
    """Strip URLs of their logins and tokens, and leave out the secret variables that the host holds elsewhere."""
    if isinstance(value, dict):
        items = {name: item for name, item in value.items() if not is_held(f"{key}.{name}", item)}
        return {name: public(item, f"{key}.{name}") for name, item in items.items()}
    if isinstance(value, list):
        return [public(item, key) for item in value]
    if is_secret_variable(key, value):
        return redaction.reference(variable_name(key))  # so that a later run asks for it again
    return redaction.public_url(value) if isinstance(value, str) else value


def is_held(key: str, value: Any) -> bool:
    name = engine_variable(key)
    if not name:
        return False
    return redaction.is_secret(name, value) or redaction.is_removal(name, value) or bool(references.names_in(value))
