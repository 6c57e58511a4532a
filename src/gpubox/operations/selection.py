"""What the command line says of a server and its settings."""

import re
from dataclasses import dataclass, replace
from typing import Any

from gpubox.onhost.runtime import redaction
from gpubox.operations.scope import Scope
from gpubox.recipe import Recipe
from gpubox.registry import GGUF_RECIPE, RECIPES, SAFETENSORS_RECIPE
from gpubox.settings.document import usage_error
from gpubox.settings.inventory import Entry, Inventory, Layer
from gpubox.settings.layers import merge, nested
from gpubox.settings.secrets import engine_variable
from gpubox.settings.validation import require_key

# As with secret variables, only the value none removes these.
KEPT_WHEN_LEFT_OUT = ("alerts.command", "gateway.port", "gateway.pool")


@dataclass(frozen=True)
class Selection:
    inventory: Inventory[Recipe]
    scope: Scope
    recipe: str
    model: dict[str, Any]  # the layer that --model means
    overrides: dict[str, Any]
    unset: list[str]
    instance: str
    add: bool
    model_id: str = ""  # --model, if it names a model as the server's clients do
    model_recipe: str = GGUF_RECIPE  # the name of the recipe that --model is taken to mean

    def readings(self) -> list["Selection"]:
        """Return a selection for each recipe that --model may mean. Its name does not always tell a model's format."""
        if not self.model:
            return [self]
        as_safetensors = replace(self, model_recipe=SAFETENSORS_RECIPE)
        if self.named_recipe:
            return [as_safetensors if self.recipe_name == SAFETENSORS_RECIPE else self]
        model = self.model["model"]
        is_gguf = "quant" in model or any("gguf" in model.get(key, "").lower() for key in ("repo", "file"))
        return [self] if is_gguf or model.get("path", "").lower().endswith(".gguf") else [self, as_safetensors]

    @property
    def named_recipe(self) -> str:
        """The recipe as the command line gives it: a name, a file, or ""."""
        return self.recipe or str(self.overrides.get("recipe", ""))

    @property
    def recipe_name(self) -> str:
        """The name of the recipe that the command line gives or implies, if it does."""
        if self.named_recipe:
            return self.inventory.named(self.named_recipe).name
        return self.model_recipe if self.model else ""

    @property
    def recipe_of_new(self) -> str:
        """The recipe of a server that neither the inventory nor the host describes: a name, or a file's path."""
        if self.model:
            return self.inventory.implied("", self.named_recipe, self.model_recipe, "--model")
        return self.inventory.located(self.named_recipe) or self.inventory.usual_recipe

    def entry(self, name: str, remembered: Layer | None = None) -> Entry[Recipe]:
        """Return the host's settings with the command line's on top. `remembered` takes the place of its entry."""
        layer = merge(self.model, self.overrides)
        recipe = self.recipe
        if self.instance:
            layer = merge({"instance": self.instance}, layer)
        if self.model:
            named = self.named_recipe or (remembered.recipe if remembered and self.suits_model(remembered) else "")
            recipe = self.inventory.implied("" if remembered else name, named, self.model_recipe, "--model")
            layer = merge({"recipe": recipe}, layer)
        entry = self.inventory.entry(name, recipe, merge(self.removals(), layer), remembered, self.unset)
        for key in self.unset:
            require_key(key, type(entry.settings), "--unset")
        return entry

    def suits_model(self, remembered: Layer) -> bool:
        return RECIPES.find(remembered.recipe, "the host").name == self.model_recipe

    def removals(self) -> dict[str, Any]:
        """Return the settings by which --unset removes what the host would otherwise keep."""
        layer: dict[str, Any] = {}
        for key in self.unset:
            if re.fullmatch(r"ssh(\..*)?|instance|recipe", key):
                raise usage_error("--unset", f"the host does not remember {key}")
            if key in KEPT_WHEN_LEFT_OUT or redaction.is_removal(engine_variable(key), redaction.NONE):
                layer = merge(layer, nested(key, redaction.NONE))
        return layer
