"""An instance's settings, from what its host remembers."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from gpubox.engine import gateway_rules
from gpubox.engine.installed import installed_settings
from gpubox.onhost.releases.installed import Instance
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations import export
from gpubox.operations.scope import Scope
from gpubox.operations.selection import Selection
from gpubox.recipe import Recipe
from gpubox.registry import RECIPES
from gpubox.remote.session import Session
from gpubox.report.events import Result
from gpubox.runner.assemble import service_of, steps_of
from gpubox.runner.target import Target
from gpubox.settings import references
from gpubox.settings.inventory import Entry, Layer
from gpubox.settings.layers import dotted, merge, only, without
from gpubox.settings.remembered import NOT_REMEMBERED
from gpubox.settings.secrets import texts_in
from gpubox.settings.validation import keys_of
from gpubox.steps.git import Clone

Values = dict[str, Any]
OF_ONE_MODEL = [f"model.{key}" for key in "repo revision quant file size sha256 path mmproj".split()]


@dataclass
class HostSettings:
    selection: Selection
    host: str  # as the command line names it
    session: Session

    def new_entry(self) -> Entry[Recipe]:
        """Return the entry of a server that the host does not have."""
        return replace(self.selection.entry(self.host), remembered={})

    def entry(self, instance: Instance) -> Entry[Recipe]:
        layer = self.layer(instance)
        values = layer.values
        for_one_model = RECIPES.find(layer.recipe, self.host).kind.for_one_model
        if names_other_model(self.selection.model, layer.values):
            values = without(values, [*OF_ONE_MODEL, *for_one_model])
        if names_other_model(self.selection.overrides, layer.values):
            values = without(values, for_one_model)
        return self.selection.entry(self.host, replace(layer, values=values))

    def layer(self, instance: Instance) -> Layer:
        recipe = self.recipe_of(instance)
        values = without(self.settings_of(instance, recipe), [*NOT_REMEMBERED, "gateway"])
        values = self.without_references(only(values, keys_of(RECIPES.find(recipe, self.host).kind)))
        return Layer(recipe, merge(with_access(values, instance), own_name(instance)))

    def recipe_of(self, instance: Instance) -> str:
        """Return the recipe's name or file. A file is loaded only if the user names it, since it is a program."""
        selection = self.selection
        inventory = selection.inventory
        name = instance["recipe"]
        if selection.named_recipe and selection.recipe_name == name:
            return inventory.located(selection.named_recipe)
        file = instance["remembered"]["recipe_file"] if instance["remembered"] else ""
        if (file or name not in RECIPES) and inventory.usual_recipe.endswith(".py"):
            if inventory.named(inventory.usual_recipe).name == name:
                return inventory.usual_recipe
        if name not in RECIPES or (file and selection.scope is Scope.ONE_OR_NEW):
            message = f"{instance['name']} was provisioned with the recipe {file or name}, which is not installed here"
            raise Failure(message, "name its file with --recipe FILE.py", code=USAGE)
        return name

    def settings_of(self, instance: Instance, recipe: str) -> Values:
        selection = self.selection
        remembered = instance["remembered"]
        if instance["release"]:
            return remembered["settings"] if remembered else self.reconstructed(instance, recipe)
        if instance["starts"] and selection.scope is Scope.ONE_OR_NEW:
            return self.missing_model(instance, recipe)
        # A first run failed or is under way. If this command repeats it, drop its settings: they may be the cause.
        inventory = selection.inventory
        is_typed_again = selection.recipe_name or instance["name"] == inventory.named(inventory.usual_recipe).name
        if not remembered or (selection.scope is Scope.ONE_OR_NEW and is_typed_again):
            return {}
        return remembered["settings"]

    def entry_with(self, instance: Instance, recipe: str, values: Values) -> Entry[Recipe]:
        """Return the entry without the command line's settings."""
        return self.selection.inventory.entry(self.host, "", {}, Layer(recipe, merge(values, own_name(instance))))

    def silent_target(self, instance: Instance, recipe: str) -> Target:
        return Target(self.entry_with(instance, recipe, {}), self.session, lambda event: None, Result(self.host))

    def missing_model(self, instance: Instance, recipe: str) -> Values:
        """Return a hand-built server's model, if the recipe has no default for it."""
        target = self.silent_target(instance, recipe)
        if not any(step.missing_setting for step in target.steps):
            return {}
        target.observe()
        return only(installed_settings(target.service.engine, target.service_facts), ["model"])

    def reconstructed(self, instance: Instance, recipe: str) -> Values:
        """Work out the settings of a release that stored none, as `export` does, and leave out the defaults."""
        entry_with = functools.partial(self.entry_with, instance, recipe)
        target = self.silent_target(instance, recipe)
        target.observe()
        if instance["release"] and not target.service_facts["launch"]["command"]:
            target.service_facts["launch"] = instance["release"]
        values = without(export.settings_of(target, []), [*NOT_REMEMBERED, "gateway"])
        values = self.without_references(values)
        if values["serve"].get("auth") == "key":  # which `export` also says of a server that was left open
            values = without(values, ["serve.auth"])
        values = without(values, needless_pins(target, entry_with(without(values, ["serve.model_name"])), values))
        whole = entry_with(values).settings
        for key in list(dotted(values)):
            with contextlib.suppress(Failure):
                if entry_with(without(values, [key])).settings == whole:
                    values = without(values, [key])
        return values

    def without_references(self, values: Values) -> Values:
        """Leave out what refers to a variable of this machine's. A host must not choose which secrets it is sent."""
        keys = [key for key, text in texts_in(values) if references.names_in(text)]
        typed = {*dotted(self.selection.overrides), *self.selection.unset}
        needed = [key for key in keys if key not in typed and not key.startswith("serve.environment.")]
        if needed and self.selection.scope is Scope.ONE_OR_NEW:
            message = f"{needed[0]} was given with a secret in it, which is taken only from you and not from the host"
            raise Failure(message, f"give it again with --set, or drop it with --unset {needed[0]}", code=USAGE)
        return without(values, keys)


def names_other_model(given: Values, remembered: Values) -> bool:
    before = remembered.get("model", {})
    named = only(given, ["model.repo", "model.path"]).get("model", {})
    return any(value != before.get(key) for key, value in named.items())


def needless_pins(target: Target, unnamed: Entry[Recipe], values: Values) -> list[str]:
    """Name what `export` pins although it came from a default: the model's id, and the source's commit."""
    keys = []
    if service_of(steps_of(unnamed, target.host)).engine.model_id() == values["serve"].get("model_name"):
        keys.append("serve.model_name")
    for clone in (step for step in target.steps if isinstance(step, Clone)):
        fetched = target.facts[clone.name]["fetched"]
        if fetched.get("ref") == clone.ref and fetched.get("commit") == values.get(clone.name, {}).get("ref"):
            keys.append(f"{clone.name}.ref")
    return keys


def own_name(instance: Instance) -> Values:
    return {} if instance["name"] == instance["recipe"] else {"instance": instance["name"]}


def with_access(values: Values, instance: Instance) -> Values:
    """Add the present gateway and auth settings. A rollback leaves them alone, so the release's may be stale."""
    backend = instance["backend"]
    gateway = gateway_rules.settings_of(backend["frontend"]) if backend else instance["gateway"]
    if gateway and (backend or instance["release"] or values):
        values = merge(values, {"gateway": without(gateway, ["keys"])})
    return merge(values, {"serve": {"auth": "key"}}) if instance["is_closed"] else values
