"""Which servers a command means on a host that the inventory does not name."""

import contextlib
import re

from gpubox.onhost.net import gguf
from gpubox.onhost.releases import installed
from gpubox.onhost.releases.installed import Instance
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.server.records import model_of
from gpubox.operations import adding
from gpubox.operations.by_inventory import several
from gpubox.operations.host_settings import HostSettings
from gpubox.operations.scope import Scope
from gpubox.operations.selection import Selection
from gpubox.recipe import Recipe
from gpubox.registry import RECIPES
from gpubox.remote.calls import call
from gpubox.remote.session import Session
from gpubox.runner.assemble import from_settings, service_of
from gpubox.settings.common import INSTANCE
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.settings.validation import nearest


def servers(selection: Selection, host: str, session: Session) -> list[tuple[Entry[Recipe], bool]]:
    """Return the entry of each server that is meant, and whether further commands must name its instance."""
    instances = instances_on(selection, session)
    stored = HostSettings(selection, host, session)
    chosen = chosen_instances(selection, host, instances)
    if selection.add and not (chosen and chosen[0]["release"]):
        entries = [adding.new_entry(stored, instances, chosen[0]["name"] if chosen else selection.instance)]
    else:
        entries = [stored.entry(instance) for instance in chosen] or [stored.new_entry()]
    names = {instance["name"] for instance in instances if instance["is_present"] or instance in chosen}
    return [(each, bool(names - {each.settings.instance_name})) for each in entries]


def instances_on(selection: Selection, session: Session) -> list[Instance]:
    """Return the host's instances. A box with none may still run one of the engines, in a unit of any name."""
    names = [*RECIPES, *filter(None, [selection.instance])]
    instances = session.ask(call(installed.instances, names))
    if not any(instance["is_present"] for instance in instances):
        units = session.ask(call(installed.running_units, list(recipes_by_program(selection))))
        if adoptable := [unit for unit in units if re.fullmatch(INSTANCE, unit)]:
            instances = session.ask(call(installed.instances, [*names, *adoptable]))
    return [with_known_recipe(selection, instance) for instance in instances]


def recipes_by_program(selection: Selection) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in RECIPES.working():
        with contextlib.suppress(Failure):  # a recipe may have no steps without settings
            steps = from_settings(selection.inventory.entry("", name, {}), Secrets())[1]
            found.setdefault(service_of(steps).server["program"], name)
    return found


def with_known_recipe(selection: Selection, instance: Instance) -> Instance:
    """Find the recipe of a hand-built server that is not named after one: by its program, or as it is given."""
    if instance["release"] or instance["remembered"] or instance["recipe"] in RECIPES:
        return instance
    by_program = [name for program, name in recipes_by_program(selection).items() if program in instance["starts"]]
    if by_program and not (selection.recipe_name and selection.instance):
        return {**instance, "recipe": by_program[0]}
    return {**instance, "recipe": selection.inventory.named(selection.recipe_of_new).name}


def chosen_instances(selection: Selection, host: str, instances: list[Instance]) -> list[Instance]:
    """Return those that the command means, or none if it means a new one."""
    if selection.scope is Scope.ONE_THAT_CHATS and (selection.model or selection.model_id):
        instances = serving_model(selection, host, instances)
    if name := selection.instance or selection.overrides.get("instance"):
        return named_instance(selection, host, instances, name)
    if selection.recipe_name:
        instances = [instance for instance in instances if instance["recipe"] == selection.recipe_name]
    same_model = [instance for instance in instances if has_model(instance, selection.model.get("model", {}))]
    if same_model or selection.add:
        return sorted(same_model, key=lambda instance: not instance["is_present"])[:1]
    if selection.model and selection.scope is Scope.ONE:
        raise Failure(f"no instance of {host} has that model", "see them with {inv} status", code=USAGE)
    shows_failed = selection.scope is Scope.ALL_AND_FAILED
    present = [each for each in instances if each["is_present"] or (shows_failed and each["has_failed"])]
    if not present and selection.recipe_name and selection.scope is Scope.ONE_OR_NEW:
        return [instance for instance in instances if instance["name"] == selection.recipe_name]
    chosen = present or instances
    if selection.scope is Scope.ONE_THAT_CHATS:
        chosen = [each for each in chosen if not each["release"] or each["release"]["task"] == "chat"] or chosen
    if len(chosen) > 1 and not selection.scope.covers_several:
        raise several(
            selection, host, [f"{each['name']}  ({each['recipe']}, {adding.model_id(each)})" for each in chosen]
        )
    return chosen


def serving_model(selection: Selection, host: str, instances: list[Instance]) -> list[Instance]:
    """Return those that serve the model which --model names, by its id or by where it came from."""
    serving = [each for each in instances if each["is_present"] and each["release"]]
    if selection.model_id:
        found = [each for each in serving if adding.model_id(each).lower() == selection.model_id.lower()]
    else:
        found = [each for each in serving if has_model(each, selection.model["model"])]
    if not found:
        ids = list(map(adding.model_id, serving))
        raise Failure(f"{host} does not serve that model", "see its models with {inv} status", ids, USAGE)
    return found


def named_instance(selection: Selection, host: str, instances: list[Instance], name: str) -> list[Instance]:
    found = [instance for instance in instances if instance["name"] == name]
    if selection.instance and not found and selection.scope is not Scope.ONE_OR_NEW:
        known = [instance["name"] for instance in instances]
        raise Failure(f"{host} has no instance {name}; {nearest(name, known) if known else 'it has none'}", code=USAGE)
    if selection.add and any(each["is_present"] and not has_model(each, selection.model["model"]) for each in found):
        raise Failure(
            f"the instance {name} has another model", "give --instance a new name, or leave it out", code=USAGE
        )
    return found


def has_model(instance: Instance, wanted: dict[str, str]) -> bool:
    """Whether the instance serves, or is being given, the model that --model names."""
    remembered = instance["remembered"]["settings"].get("model", {}) if instance["remembered"] else {}
    served = model_of(instance["release"])["path"]
    if "repo" not in wanted:
        return bool(wanted) and wanted["path"] in (remembered.get("path"), served)
    if remembered.get("path"):
        return False
    if wanted["repo"] != remembered.get("repo") and f"/{wanted['repo']}/" not in served:
        return False
    if "file" in wanted:
        return wanted["file"] == remembered.get("file") or served.endswith(f"/{wanted['file']}")
    quant = wanted.get("quant", "")
    return quant.upper() in ("", remembered.get("quant", "").upper(), gguf.quant_of(served))
