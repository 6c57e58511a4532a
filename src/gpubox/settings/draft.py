"""--save: which entries of an inventory get which values, and its new texts. Nothing is written here."""

import collections
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple

from gpubox.onhost.runtime.errors import Failure
from gpubox.settings import editing
from gpubox.settings.common import Settings
from gpubox.settings.document import plain
from gpubox.settings.inventory import Entry, Inventory, S
from gpubox.settings.layers import layered, merge
from gpubox.settings.secrets import Secrets
from gpubox.settings.validation import fields

Values = dict[str, Any]


class Addition(NamedTuple):
    """What is to be saved of one run on one host."""

    name: str  # of the entry that gets it
    values: Values
    secrets: Values  # these are left out
    settings: Settings  # what the entry must then mean
    is_second: bool  # it is another server than the host's entry describes


class Draft(Generic[S]):
    """An inventory that is being edited. `changes` has what each file has got."""

    def __init__(self, inventory: Inventory[S], secrets: Secrets, with_recipe: bool) -> None:
        self.inventory = inventory
        self.secrets = secrets
        self.with_recipe = with_recipe
        self.changes: dict[Path, Values] = collections.defaultdict(dict)

    def addition(self, entry: Entry[S], instances: Collection[str] = ()) -> Addition:
        """`instances` are the others that its host has."""
        inventory = self.inventory
        recipe = entry.given["recipe"] if self.with_recipe or "recipe" in entry.overrides else ""
        wanted = inventory.entry(entry.name, recipe, entry.overrides)
        name = inventory.known_as(entry.name)
        is_second = self.describes_another(name, wanted, instances)
        if is_second:
            name = self.name_for_second(name, wanted)
            values = differences(plain(inventory.entry(name, "", {}).given), plain(wanted.given))
        else:
            values = plain(entry.overrides) | ({"recipe": recipe} if recipe else {})
        return Addition(name, *self.secrets.split(values), wanted.settings, is_second)

    def describes_another(self, name: str, wanted: Entry[S], instances: Collection[str]) -> bool:
        """Whether the entry stands for another server: one that is on the host, or that it has settings for."""
        try:
            first = self.inventory.entry(name, "", {}).settings.instance_name
        except Failure:  # only the command line makes its settings whole
            return False
        own_keys = {key for file in self.inventory.files for key in file.hosts.get(name, {})}
        has_settings = bool(own_keys - (fields(Settings).keys() - {"recipe", "instance"}))
        return first != wanted.settings.instance_name and (first in instances or has_settings)

    @functools.cached_property
    def names_by_server(self) -> dict[object, str]:
        return {server_of(entry): entry.name for entry in self.inventory.others([])}

    def name_for_second(self, host: str, wanted: Entry[S]) -> str:
        """That of the entry which this server has already, or else HOST-INSTANCE."""
        instance = wanted.settings.instance_name
        if name := self.names_by_server.get(server_of(wanted)):
            return name
        stem = f"{host.rpartition('@')[2].replace(':', '-')}-{instance}"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in self.inventory.names and name not in self.inventory.members)

    def add(self, additions: Sequence[Addition], groups: Sequence[str]) -> None:
        """A group gets the values if all its hosts are to have them. A host gets them if it would still lack them."""
        by_name = {addition.name: addition for addition in additions if addition.values}
        shared: dict[str, Addition] = {}
        for group in groups:
            members = [by_name.get(name) for name in self.inventory.members[group]]
            first = members[0]
            if first and all(each and each.values == first.values and not each.is_second for each in members):
                shared[group] = first
        self.write("groups", shared)
        served = {name for group in shared for name in self.inventory.members[group]}
        self.write("hosts", {name: each for name, each in by_name.items() if not (name in served and self.holds(each))})
        for addition in by_name.values():
            if not self.holds(addition):
                raise Failure(f"with the other settings of {addition.name}, they would mean something else")

    def holds(self, addition: Addition) -> bool:
        """The login that was typed before a host's name is no part of its entry."""
        login = {"ssh": {"user": addition.settings.ssh.user}} if addition.settings.ssh.user else {}
        login = merge(login, {"ssh": {"port": addition.settings.ssh.port}} if addition.settings.ssh.port else {})
        return self.inventory.entry(addition.name, "", merge(login, addition.secrets)).settings == addition.settings

    def write(self, part: str, additions: dict[str, Addition]) -> None:
        """Each goes into the last file that has its entry, or else into the last of all."""
        old = self.inventory
        by_file: dict[Path, Values] = collections.defaultdict(dict)
        for name, addition in additions.items():
            tables = [(path, getattr(file, part)) for path, file in zip(old.texts, old.files, strict=True)]
            path, table = next((pair for pair in reversed(tables) if name in pair[1]), tables[-1])
            own = editing.without_nulls(plain(table.get(name, {})))
            displaced = missing(own, layered(own, addition.values, type(addition.settings)))
            by_file[path][name] = merge(displaced, addition.values)
            self.changes[path] = merge(self.changes[path], {part: {name: addition.values}})
        if by_file:
            texts = {path: editing.edited(old.texts[path], {part: changes}) for path, changes in by_file.items()}
            self.inventory = Inventory(list(old.texts), old.find, old.default, old.texts | texts)
            if all_but(self.inventory, part, additions) != all_but(old, part, additions):
                raise Failure("other entries would change with them")


def server_of(entry: Entry[S]) -> object:
    return entry.settings.ssh.address, entry.settings.ssh.port, entry.settings.instance_name


def all_but(inventory: Inventory[S], part: str, names: Collection[str]) -> object:
    blank: Values = {name: {} for name in names}
    return [file._replace(**{part: getattr(file, part) | blank}) for file in inventory.files]


def missing(old: Values, new: Values) -> Values:
    """The keys that only the old has, each with None."""
    gone: Values = {}
    for key, value in old.items():
        if key not in new:
            gone[key] = None
        elif isinstance(value, dict) and isinstance(new[key], dict) and (inner := missing(value, new[key])):
            gone[key] = inner
    return gone


def differences(old: Values, new: Values) -> Values:
    """The values of the new that the old lacks, or has otherwise."""
    found: Values = {}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            value = differences(old[key], value)
        if value not in (old.get(key), {}):
            found[key] = value
    return found


def dotted(values: Values) -> Iterator[str]:
    for key, value in values.items():
        yield from (f"{key}.{inner}" for inner in dotted(value)) if isinstance(value, dict) else [key]
