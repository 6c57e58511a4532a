"""Which hosts are meant, and each one's settings: recipe defaults < defaults < group < host < --set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import yaml

from gpubox.settings import document
from gpubox.settings.common import Invalid, Settings, split_destination
from gpubox.settings.conform import conform, fields, mapping, nearest
from gpubox.settings.document import Text, complaint

S = TypeVar("S", bound=Settings)
DEFAULT = Path("inventories/hosts.yml")
LOCAL_FILES = ("identity_file", "known_hosts", "config_file")


@dataclass(frozen=True)
class Entry(Generic[S]):
    name: str
    settings: S
    given: dict[str, Any]  # all that was written, without the recipe's defaults
    overrides: dict[str, Any]  # the part of it that came from --set
    left_out: list[str]  # sections that were written for another recipe


def merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = {key: value for key, value in lower.items() if key not in upper}
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = merge(lower[key], value) if both else value
    return merged


def as_inventory(entries: dict[str, dict[str, Any]]) -> str:
    return yaml.safe_dump(plain({"hosts": entries}), sort_keys=False, allow_unicode=True, width=9999)


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, written = assignment.partition("=")
        if not (equals and path):
            raise complaint("--set", f"{assignment!r} is not key.path=value")
        if "\n" in assignment or "\r" in assignment:
            raise complaint("--set", f"{path.strip()} has a line break")
        value = document.parse(written, f"--set {path}")
        if value is None:
            raise complaint("--set", f"{path} has no value")
        for name in reversed(path.split(".")):
            key = Text(name)
            key.origin = "--set"
            value = {key: value}
        layer = merge(layer, value)
    return layer


class Inventory(Generic[S]):
    """`recipes` gives each recipe's settings, the first being the default."""

    def __init__(self, path: Path | None, recipes: Mapping[str, type[S]]) -> None:
        self.path = path or (DEFAULT if DEFAULT.is_file() else None)
        self.where, self.recipes = str(self.path or "the settings"), recipes
        top = mapping(document.read(self.path) if self.path else None, self.where, "the inventory")
        for key in top:
            if key not in ("defaults", "hosts", "groups") and not key.startswith(("x-", ".")):  # those two hold anchors
                raise complaint(self.origin(key), f"unknown key {key}; {nearest(key, ['defaults', 'hosts', 'groups'])}")
        self.defaults = mapping(top.get("defaults"), self.where, "defaults")
        self.hosts, self.groups = self.entries(top, "hosts"), self.entries(top, "groups")
        self.members = {name: self.members_of(name, group.pop("hosts", None)) for name, group in self.groups.items()}
        for name in {**self.hosts, **{host: None for hosts in self.members.values() for host in hosts}} or [""]:
            self.layers(name, "")
        for name, group in self.groups.items():
            if not self.members[name]:
                self.checked([self.defaults, group], "")

    def origin(self, key: str) -> str:
        return str(getattr(key, "origin", self.where))

    def entries(self, top: dict[str, Any], kind: str) -> dict[str, dict[str, Any]]:
        named = mapping(top.get(kind), self.where, kind)
        return {name: mapping(entry, self.origin(name), f"{kind}.{name}") for name, entry in named.items()}

    def members_of(self, group: str, hosts: Any) -> dict[str, None]:
        names = hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise complaint(self.origin(group), f"groups.{group}.hosts must be a list of host names")
        if group in self.hosts:
            raise complaint(self.origin(group), f"{group} names both a host and a group")
        return dict.fromkeys(names)

    def select(self, wanted: Sequence[str]) -> list[str]:
        names = [name.strip() for text in wanted for name in text.split(",") if name.strip()]
        for name in names:
            if name in self.members and not self.members[name]:
                raise complaint(self.origin(name), f"the group {name} has no hosts")
        return list(dict.fromkeys(host for name in names for host in self.members.get(name, [name])))

    def recipe_named(self, name: Any, where: str) -> str:
        if not isinstance(name, str) or name not in self.recipes:
            raise complaint(where, f"unknown recipe {name}; {nearest(str(name), self.recipes)}")
        return name

    def layers(self, name: str, recipe: str) -> tuple[dict[str, Any], list[str]]:
        groups = [group for title, group in self.groups.items() if name in self.members[title]]
        return self.checked([self.defaults, *groups, self.hosts.get(name, {})], recipe)

    def checked(self, layers: list[dict[str, Any]], recipe: str) -> tuple[dict[str, Any], list[str]]:
        """The layers as one. A layer is written for the recipe that it names or inherits, or else for the entry's."""
        named = [layer["recipe"] for layer in layers if layer.get("recipe")]
        written_for = own = self.recipe_named(named[-1] if named else next(iter(self.recipes)), self.where)
        merged: dict[str, Any] = {}
        left_out: list[str] = []
        for layer in layers:
            written_for = self.recipe_named(layer.get("recipe") or written_for, self.where)
            values = conform(layer, self.recipes[written_for], self.where)
            if written_for != (recipe or own):
                left_out += [key for key in values if key not in fields(Settings) and written_for == own]
                values = {key: value for key, value in values.items() if key in fields(Settings)}
            merged = merge(merged, anchored(values, self.path.parent if self.path else Path()))
        return {**merged, "recipe": recipe or own}, left_out

    def entry(self, name: str, recipe: str, overrides: dict[str, Any]) -> Entry[S]:
        typed = split_destination(name)
        known = name if name in self.hosts or typed["address"] not in self.hosts else typed.pop("address")
        recipe = recipe or overrides.get("recipe", "")
        given, left_out = self.layers(known, recipe and self.recipe_named(recipe, "--recipe"))
        kind = self.recipes[given["recipe"]]
        if name:
            from_name = (
                conform({"ssh": split_destination(known)}, kind, f"--host {name}")
                if "address" not in given.get("ssh", {})
                else {}
            )
            explicit = {} if name in self.hosts else {key: value for key, value in typed.items() if key != "address"}
            given = merge(merge(from_name, given), conform({"ssh": explicit}, kind, f"--host {name}"))
        changes = anchored(conform(overrides, kind, "--set"), Path())
        given = merge(given, changes)
        try:
            return Entry(name, msgspec.convert(plain(given), kind), given, changes, left_out)
        except Invalid as error:
            raise complaint(self.origin(written_key(given, error.key)), str(error)) from None


def plain(data: Any) -> Any:
    return {str(key): plain(value) for key, value in data.items()} if isinstance(data, dict) else data


def written_key(data: Any, dotted: str) -> str:
    """The deepest part of a dotted key that was written somewhere, and so knows its origin."""
    found = ""
    for name in dotted.split("."):
        if not isinstance(data, dict) or name not in data:
            break
        found, data = next(key for key in data if key == name), data[name]
    return found


def anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The values with the controller's own paths made absolute."""
    for key in set(LOCAL_FILES).intersection(values.get("ssh", {})):
        values["ssh"][key] = str((folder / os.path.expanduser(values["ssh"][key])).absolute())
    return values
