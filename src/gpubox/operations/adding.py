"""--add: the settings of a further server, at the address of those that the box has."""

import itertools
import re
from collections.abc import Collection, Iterable
from typing import Any

from gpubox.engine import gateway_rules
from gpubox.onhost.releases.installed import Instance
from gpubox.onhost.server.isolation import PRIVATE
from gpubox.operations.host_settings import HostSettings
from gpubox.recipe import Recipe
from gpubox.runner.assemble import from_settings, service_of
from gpubox.settings.common import INSTANCE
from gpubox.settings.inventory import Entry, Layer
from gpubox.settings.layers import merge, only

Values = dict[str, Any]

# What a further server takes from one of its recipe, so that it shares the build and uses the same ways and cards.
SHARED = """network driver cuda source build python vllm model.dir model.endpoints model.token_endpoint
serve.devices serve.start_timeout""".split()
LONGEST_NAME = 40


def model_id(instance: Instance) -> str:
    return instance["release"]["endpoint"]["model"] if instance["release"] else "no release yet"


def new_entry(stored: HostSettings, instances: list[Instance], name: str) -> Entry[Recipe]:
    """Return the new server's entry. `name` is for its instance, if that has been chosen."""
    selection = stored.selection
    recipe = selection.recipe_of_new
    others = [each for each in instances if each["release"] and each["is_present"] and each["name"] != name]
    if not any(each["is_present"] and each["name"] != name for each in instances):
        own_name = {} if name in ("", selection.recipe_name) else {"instance": name}
        return selection.entry(stored.host, Layer(recipe, own_name))
    values: Values = {}
    if others:
        nearest = max(others, key=lambda each: (bool(each["backend"]), each["recipe"] == selection.recipe_name))
        values = merge(shared_with(stored, nearest), address_beside(nearest, others))
    alone = selection.entry(stored.host, Layer(recipe, values))
    title = service_of(from_settings(alone, stored.session.secrets)[1]).engine.model_id()
    quant = selection.model["model"].get("quant", "")
    free_id = first_free(ids_for(title, quant), list(map(model_id, others)))
    names = map(as_instance_name, ids_for(free_id, ""))
    values["instance"] = name or first_free(names, [each["name"] for each in instances])
    if free_id != title:
        values = merge(values, {"serve": {"model_name": free_id}})
    return selection.entry(stored.host, Layer(recipe, values))


def shared_with(stored: HostSettings, instance: Instance) -> Values:
    """Return those of this instance's settings that a further server takes too."""
    selection = stored.selection
    is_same_recipe = instance["recipe"] == selection.recipe_name
    inherited = selection.inventory.named(selection.recipe_of_new).kind.inherits
    recipe = stored.recipe_of(instance) if is_same_recipe else instance["recipe"]
    settings = stored.settings_of(instance, recipe) if is_same_recipe or instance["remembered"] else {}
    return stored.without_references(only(settings, SHARED if is_same_recipe else ["network", *inherited]))


def ids_for(title: str, quant: str) -> Iterable[str]:
    yield title
    if quant:
        yield f"{title}:{quant}"
    yield from (f"{title}-{number}" for number in itertools.count(2))


def first_free(names: Iterable[str], taken: Collection[str]) -> str:
    return next(name for name in names if name not in taken)


def as_instance_name(text: str) -> str:
    """Spell the text as an instance's name. A long one loses its middle, since its end tells it from others."""
    name = "-".join(re.findall(r"[a-z0-9]+", text.lower()))
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME - 10].rstrip('-')}-{name[-9:].lstrip('-')}"
    return name if re.fullmatch(INSTANCE, name) else f"model-{name}".replace("-watch", "watch").rstrip("-")


def address_beside(nearest: Instance, others: list[Instance]) -> Values:
    """Return the settings that share its port of the gateway. If it has no gateway, take a port that is free."""
    release = nearest["release"]
    assert release
    taken = {each["release"]["listen"]["port"] for each in others if each["release"]}
    free_port = next(port for port in itertools.count(release["listen"]["port"]) if port not in taken)
    serve = {"host": release["listen"]["host"], "port": free_port}
    if not nearest["backend"]:
        return {"serve": serve}
    frontend = nearest["backend"]["frontend"]
    if release["network"] == PRIVATE:  # then the engine takes no port of the host's
        serve["port"] = release["listen"]["port"]
    else:
        serve["network"] = release["network"]
    return {"serve": serve, "gateway": gateway_rules.settings_of({**frontend, "own_port": True})}
