"""For --save: which entries of an inventory get which values, and its new texts. Nothing is written here."""

import collections
import functools
import itertools
from collections.abc import Collection, Sequence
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
    is_second: bool  # the run is for a second instance on the host, which needs an entry of its own


class Draft(Generic[S]):
    """An inventory that is being edited. `changes` has what each file has got."""

    def __init__(self, inventory: Inventory[S], secrets: Secrets, with_recipe: bool) -> None:
        self.inventory = inventory
        self.secrets = secrets
        self.with_recipe = with_recipe
        self.changes: dict[Path, Values] = collections.defaultdict(dict)

    def addition(self, entry: Entry[S], instances: Collection[str] = ()) -> Addition:
        """Work out what to save of this entry. `instances` are the others that its host has."""
        inventory = self.inventory
        recipe = entry.given["recipe"] if self.with_recipe or "recipe" in entry.overrides else ""
        has_base = bool(entry.remembered) or entry.is_provisional  # then an entry needs more than the command line sets
        wanted = entry if has_base else inventory.entry(entry.name, recipe, entry.overrides)
        name = inventory.known_as(entry.name)
        is_second = self.describes_another(name, wanted, instances) or self.is_one_of_several(entry, instances)
        if is_second:
            name = self.name_for_second(name, wanted)
        if is_second or has_base:
            values = differences(plain(inventory.entry(name, wanted.given["recipe"], {}).given), plain(wanted.given))
            if wanted.given["recipe"] != inventory.usual_recipe:
                values = {"recipe": wanted.given["recipe"], **values}
        else:
            values = plain(entry.overrides) | ({"recipe": recipe} if recipe else {})
        return Addition(name, *self.secrets.split(values), wanted.settings, is_second)

    def is_one_of_several(self, entry: Entry[S], instances: Collection[str]) -> bool:
        """Whether its host has no entry, and has other servers."""
        return bool(instances) and self.inventory.known_as(entry.name) not in self.inventory.names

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
        """Return the name of the entry that this server has already, or else HOST-INSTANCE."""
        instance = wanted.settings.instance_name
        if name := self.names_by_server.get(server_of(wanted)):
            return name
        stem = name_of_second(host, instance)
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in self.inventory.names and name not in self.inventory.members)

    def add(self, additions: Sequence[Addition], groups: Sequence[str]) -> None:
        """Give the values to a group if all its hosts are to have them, and to each host that would still lack them."""
        by_name = {addition.name: addition for addition in additions if addition.values}
        by_group = {}
        for group in groups:
            shared = shared_addition([by_name.get(name) for name in self.inventory.members[group]])
            if shared:
                by_group[group] = shared
        self.write("groups", by_group)
        in_groups = {name for group in by_group for name in self.inventory.members[group]}
        by_host = {name: each for name, each in by_name.items() if not (name in in_groups and self.is_in_force(each))}
        self.write("hosts", by_host)
        for addition in by_name.values():
            if not self.is_in_force(addition):
                raise Failure(f"the other settings of {addition.name} would override them, or conflict with them")

    def is_in_force(self, addition: Addition) -> bool:
        """Whether the edited entry yields the run's settings, ignoring secrets and the SSH user and port."""
        ssh = addition.settings.ssh
        login = {key: value for key, value in (("user", ssh.user), ("port", ssh.port)) if value}
        unsaved = merge({"ssh": login} if login else {}, addition.secrets)
        return self.inventory.entry(addition.name, "", unsaved).settings == addition.settings

    def write(self, part: str, additions: dict[str, Addition]) -> None:
        """Edit the texts. `part` is hosts or groups."""
        if not additions:
            return
        old = self.inventory
        by_file: dict[Path, Values] = collections.defaultdict(dict)
        for name, addition in additions.items():
            path, entry = self.find_entry(part, name)
            own = editing.without_nulls(plain(entry))
            displaced = removals(own, layered(own, addition.values, type(addition.settings)))
            by_file[path][name] = merge(displaced, addition.values)
            self.changes[path] = merge(self.changes[path], {part: {name: addition.values}})
        texts = {path: editing.edited(old.texts[path], {part: changes}) for path, changes in by_file.items()}
        self.inventory = Inventory(list(old.texts), old.find, old.default, old.texts | texts)
        if contents_except(self.inventory, part, additions) != contents_except(old, part, additions):
            raise Failure("other entries would change with them")

    def find_entry(self, part: str, name: str) -> tuple[Path, Values]:
        """Return the last file that has the entry, or else the last of all, and what the entry holds there."""
        paths = list(self.inventory.texts)
        for path, file in zip(reversed(paths), reversed(self.inventory.files), strict=True):
            if name in getattr(file, part):
                return path, getattr(file, part)[name]
        return paths[-1], {}


def name_of_second(host: str, instance: str) -> str:
    """Return the usual name of the entry for one of a host's several servers."""
    return f"{host.rpartition('@')[2].replace(':', '-')}-{instance}"


def shared_addition(additions: list[Addition | None]) -> Addition | None:
    """Return the first, if all are to add the same values to entries that exist."""
    first = additions[0]
    for addition in additions:
        if not (first and addition) or addition.values != first.values or addition.is_second:
            return None
    return first


def server_of(entry: Entry[S]) -> object:
    return entry.settings.ssh.address, entry.settings.ssh.port, entry.settings.instance_name


def contents_except(inventory: Inventory[S], part: str, names: Collection[str]) -> object:
    """Return what the inventory's files hold, but for these entries."""
    blank: Values = {name: {} for name in names}
    return [file._replace(**{part: getattr(file, part) | blank}) for file in inventory.files]


def removals(old: Values, new: Values) -> Values:
    """Return the keys that only the old values have, each with None."""
    gone: Values = {}
    for key, value in old.items():
        if key not in new:
            gone[key] = None
        elif isinstance(value, dict) and isinstance(new[key], dict) and (inner := removals(value, new[key])):
            gone[key] = inner
    return gone


def differences(old: Values, new: Values) -> Values:
    """Return the new values that the old lack, or have otherwise."""
    found: Values = {}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            value = differences(old[key], value)
        if value not in (old.get(key), {}):
            found[key] = value
    return found
