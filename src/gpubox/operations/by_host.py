"""Which servers a command means on a host that the inventory does not name."""

import contextlib

from gpubox.onhost.net import gguf
from gpubox.onhost.releases import installed
from gpubox.onhost.releases.installed import Instance
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.server.records import model_of
from gpubox.operations import adding
from gpubox.operations.by_inventory import several
from gpubox.operations.recall import Recall
from gpubox.operations.scope import Scope
from gpubox.operations.wish import Wish
from gpubox.recipe import Recipe
from gpubox.registry import RECIPES
from gpubox.remote.calls import call
from gpubox.remote.session import Session
from gpubox.runner.assemble import from_settings, service_of
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.settings.validation import nearest


def servers(wish: Wish, host: str, session: Session) -> list[tuple[Entry[Recipe], bool]]:
    """Return the entry of each server that is meant, and whether further commands must name its instance."""
    instances = session.ask(call(installed.instances, [*RECIPES, *filter(None, [wish.instance])]))
    instances = [with_known_recipe(wish, instance) for instance in instances]
    recall = Recall(wish, host, session)
    chosen = chosen_instances(wish, host, instances)
    if wish.instance and not chosen and wish.scope is not Scope.ONE_OR_NEW:
        known = [instance["name"] for instance in instances]
        advice = nearest(wish.instance, known) if known else "it has none"
        raise Failure(f"{host} has no instance {wish.instance}; {advice}", code=USAGE)
    if wish.add and not (chosen and chosen[0]["release"]):
        entries = [adding.new_entry(recall, instances, chosen[0]["name"] if chosen else wish.instance)]
    else:
        entries = [recall.entry(instance) for instance in chosen] or [recall.new_entry()]
    names = {instance["name"] for instance in instances if instance["is_present"]}
    return [(each, bool(names - {each.settings.instance_name})) for each in entries]


def with_known_recipe(wish: Wish, instance: Instance) -> Instance:
    """Find the recipe of a hand-built server that is not named after one: the given one, or that of its program."""
    if instance["release"] or instance["remembered"] or instance["recipe"] in RECIPES:
        return instance
    if wish.recipe_name:
        return {**instance, "recipe": wish.recipe_name}
    for name in RECIPES.working():
        with contextlib.suppress(Failure):  # a recipe may have no steps without settings
            entry = wish.inventory.entry("", name, {})
            if service_of(from_settings(entry, Secrets())[1]).server["program"] in instance["starts"]:
                return {**instance, "recipe": name}
    return {**instance, "recipe": wish.inventory.named(wish.recipe_of_new).name}


def chosen_instances(wish: Wish, host: str, instances: list[Instance]) -> list[Instance]:
    """Return those that the command means, or none if it means a new one."""
    if name := wish.instance or wish.overrides.get("instance"):
        return [instance for instance in instances if instance["name"] == name]
    if wish.recipe_name:
        instances = [instance for instance in instances if instance["recipe"] == wish.recipe_name]
    same_model = [instance for instance in instances if has_model(instance, wish.model.get("model", {}))]
    if same_model or wish.add:
        return sorted(same_model, key=lambda instance: not instance["is_present"])[:1]
    present = [instance for instance in instances if instance["is_present"]]
    if not present and wish.recipe_name and wish.scope is Scope.ONE_OR_NEW:
        return [instance for instance in instances if instance["name"] == wish.recipe_name]
    chosen = present or instances
    if wish.scope is Scope.ONE_THAT_CHATS:
        chosen = [each for each in chosen if not each["release"] or each["release"]["task"] == "chat"] or chosen
    if len(chosen) > 1 and wish.scope is not Scope.ALL:
        raise several(host, [f"{each['name']}  ({each['recipe']}, {adding.model_id(each)})" for each in chosen])
    return chosen


def has_model(instance: Instance, wanted: dict[str, str]) -> bool:
    """Whether the instance serves, or is being given, the model that --model names."""
    remembered = instance["remembered"]["settings"].get("model", {}) if instance["remembered"] else {}
    served = model_of(instance["release"])["path"]
    if "repo" not in wanted:
        return bool(wanted) and wanted["path"] in (remembered.get("path"), served)
    if wanted["repo"] != remembered.get("repo") and f"/{wanted['repo']}/" not in served:
        return False
    if "file" in wanted:
        return wanted["file"] == remembered.get("file") or served.endswith(f"/{wanted['file']}")
    quant = wanted.get("quant", "")
    return quant.upper() in ("", remembered.get("quant", "").upper(), gguf.quant_of(served))
