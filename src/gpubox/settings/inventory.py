"""Which hosts are meant, and each one's settings: recipe defaults < defaults < group < host < --set.

For a host with no entry, what the host remembers stands in place of the group and the host.
"""

import contextlib
import functools
import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from gpubox.onhost.runtime.errors import Failure
from gpubox.settings import document, inventory_files, references
from gpubox.settings.common import Invalid, Serve, Settings, split_destination
from gpubox.settings.document import NotOfRecipe, plain, usage_error
from gpubox.settings.layers import folder_of, layered, merge, only, with_absolute_paths, without, written_key
from gpubox.settings.validation import fields, keys_of, validate

S = TypeVar("S", bound=Settings)
EVERY = "all"
OF_THE_BOX = ("ssh", "network", "alerts")  # what an entry gives to a server of its box that it does not describe
SSH_PORT = 22


class Entry(msgspec.Struct, Generic[S], frozen=True):
    name: str
    settings: S
    given: dict[str, Any]  # all that was written, without the recipe's defaults
    overrides: dict[str, Any]  # the part of it that came from --set
    warnings: list[str]
    remembered: dict[str, Any] | None = None  # what it has from the host. None if the inventory is the whole truth
    is_provisional: bool = False  # it serves only to connect. The real entries then come from the host
    listed_as: str = ""  # its name in the inventory, where --host may have added a user or given its address


class Named(msgspec.Struct, Generic[S], frozen=True):
    """A recipe's class and its name. Settings that are written for one name suit every recipe of that name."""

    name: str
    kind: type[S]


class Layer(msgspec.Struct, frozen=True):
    recipe: str  # the one that it is written for: a name, or a file's whole path
    values: dict[str, Any]


class Inventory(Generic[S]):
    """The entries of one or more inventory files.

    `find(written, where)` looks up a recipe, and `default` is the one for entries that name none. `texts` are used in
    place of what those files hold.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        find: Callable[[str, str], Named[S]],
        default: str,
        texts: Mapping[Path, str] | None = None,
    ) -> None:
        self.where = ", ".join(map(str, paths)) or "the settings"
        self.find = find
        self.default = default
        self.folders = [path.parent for path in reversed(paths)]
        texts = texts or {}
        self.texts = {path: texts[path] if path in texts else document.text_of(path) for path in paths}
        self.files = [inventory_files.read(path, text) for path, text in self.texts.items()]
        self.hosts = {name: None for file in self.files for name in file.hosts}
        self.members = {name: self.members_of(name) for file in self.files for name in file.groups}
        self.names = {**self.hosts, **{host: None for hosts in self.members.values() for host in hosts}}
        for name in self.names or [""]:
            self.validated(self.written(name))
        for name, members in self.members.items():
            if not members:
                self.validated(self.written("", [name]))

    def origin(self, key: str) -> str:
        return str(getattr(key, "origin", self.where))

    def members_of(self, group: str) -> dict[str, None]:
        """Return the group's hosts as the last file that lists any has them, in order."""
        hosts: Any = []
        for file in self.files:
            hosts = file.groups.get(group, {}).get("hosts") or hosts
        names = hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise usage_error(self.origin(group), f"groups.{group}.hosts must be a list of host names")
        if group in self.hosts:
            raise usage_error(self.origin(group), f"{group} names both a host and a group")
        return dict.fromkeys(names)

    def select(self, wanted: Sequence[str]) -> list[str]:
        names = [name.strip() for text in wanted for name in text.split(",") if name.strip()]
        groups = {**({} if EVERY in self.names else {EVERY: self.names}), **self.members}
        for name in names:
            if name in groups and not groups[name]:
                raise usage_error(self.origin(name), f"the group {name} has no hosts")
        return list(dict.fromkeys(host for name in names for host in groups.get(name, [name])))

    def written(self, name: str, more_groups: Sequence[str] = ()) -> list[list[dict[str, Any]]]:
        """Return the entry's layers (defaults, its groups, the host), each as every file has it."""
        titles = [*(title for title, members in self.members.items() if name in members), *more_groups]
        groups = [[file.settings_of(title) for file in self.files] for title in titles]
        return [[file.defaults for file in self.files], *groups, [file.hosts.get(name, {}) for file in self.files]]

    def last_named(self, written: list[list[dict[str, Any]]]) -> str:
        """Return the recipe that the last of these layers names, if any does."""
        recipe = ""
        for layer in written:
            for part in layer:
                recipe = self.recipe_of(part) or recipe
        return recipe

    def validated(self, written: list[list[dict[str, Any]]]) -> list[Layer]:
        """Validate each layer against the recipe that it names, or inherits in its own file, or else the entry's.

        One more layer is added, which is empty and has the entry's recipe.
        """
        entry_recipe = self.last_named(written) or self.default
        recipe_by_file = [entry_recipe] * len(self.files)
        layers = []
        for layer in written:
            for number, part in enumerate(layer):
                recipe = self.recipe_of(part) or recipe_by_file[number]
                recipe_by_file[number] = recipe
                kind = Settings if suits_any_recipe(part) else self.find(recipe, self.where).kind
                layers.append(Layer(recipe, with_absolute_paths(validate(part, kind, self.where))))
        return [*layers, Layer(entry_recipe, {})]

    def recipe_of(self, layer: dict[str, Any]) -> str:
        if not layer.get("recipe"):
            return ""
        key = written_key(layer, "recipe")
        recipe = locate(str(layer["recipe"]), folder_of(key))
        self.find(recipe, self.origin(key))
        return recipe

    def merged(self, layers: list[Layer], recipe: Named[S]) -> tuple[dict[str, Any], list[str]]:
        """Return what the layers hold for this recipe, and the sections of the entry's own that are left out."""
        given: dict[str, Any] = {}
        left_out: list[str] = []
        for layer in layers:
            suits = suits_any_recipe(layer.values) or self.find(layer.recipe, self.where).name == recipe.name
            values = only(layer.values, keys_of(recipe.kind) if suits else [*keys_of(Settings), *recipe.kind.inherits])
            if layer.recipe == layers[-1].recipe:
                left_out += [key for key, value in layer.values.items() if values.get(key, {}) != value]
            given = layered(given, values, recipe.kind)
        return given, left_out

    def implied(self, name: str, chosen: str, wanted: str, why: str) -> str:
        """Return `wanted`, which the flag `why` implies. Fail if --recipe, a group or the host names another."""
        written = self.written(self.known_as(name))
        recipe = self.located(chosen) or self.last_named(written)
        if recipe and self.find(recipe, "--recipe").name == wanted:
            return recipe
        if chosen or self.last_named(written[1:]):
            whose = "--recipe" if chosen else f"the recipe of {name}"
            raise NotOfRecipe(f"{why}: it means the recipe {wanted}, and {whose} is {recipe}")
        return wanted

    def known_as(self, name: str) -> str:
        """Return the name of the entry that USER@NAME:PORT or USER@ADDRESS:PORT means, or else the name as it is."""
        if name in self.names or not name:
            return name
        destination = split_destination(name)
        address: str = destination["address"]
        return address if address in self.names else next(iter(self.names_at(destination)), name)

    @functools.cached_property
    def destinations(self) -> dict[str, dict[str, Any]]:
        """The `ssh` settings of each entry."""
        found = {}
        for name in self.names:
            ssh: dict[str, Any] = {}
            for layer in self.validated(self.written(name)):
                ssh |= layer.values.get("ssh", {})
            found[name] = ssh if "address" in ssh else split_destination(name) | ssh
        return found

    def names_at(self, destination: dict[str, Any]) -> list[str]:
        """Return the entries for this address and port. With no port, the only one that entries have there counts."""
        address = destination["address"].lower()
        there = {name: ssh for name, ssh in self.destinations.items() if ssh["address"].lower() == address}
        ports = {ssh.get("port", SSH_PORT) for ssh in there.values()}
        port = destination.get("port") or (min(ports) if len(ports) == 1 else SSH_PORT)
        return [name for name, ssh in there.items() if ssh.get("port", SSH_PORT) == port]

    def names_for(self, name: str, whole_box: bool) -> list[str]:
        """Return what --host NAME means in the inventory. An address, or `whole_box`, means every entry of the box."""
        known = self.known_as(name)
        if known not in self.names:
            return []
        is_by_name = known in (name, split_destination(name)["address"])
        if is_by_name and not whole_box:
            return [name]
        user = "" if name in self.names else split_destination(name).get("user")
        own = self.destinations[known]
        names = self.names_at({"port": SSH_PORT, **own})
        if is_by_name:  # another ssh_config may lead from the same address to another machine
            names = [each for each in names if self.destinations[each].get("config_file") == own.get("config_file")]
        if len(names) == 1:
            return [name]
        return [f"{user}@{each}" if user else each for each in names]

    @property
    def usual_recipe(self) -> str:
        """The recipe of a host that has no entry."""
        return self.last_named(self.written("")) or self.default

    def located(self, recipe: str) -> str:
        """Return a recipe of the command line by its name, or by its file's full path."""
        return locate(recipe, Path(), *self.folders)

    def named(self, recipe: str) -> Named[S]:
        return self.find(self.located(recipe), "--recipe")

    def others(self, names: Sequence[str]) -> Iterator[Entry[S]]:
        """Yield the entries besides these.

        One whose settings are invalid is passed over, and says so when it is used.
        """
        chosen = set(map(self.known_as, names))
        for name in self.names:
            if name not in chosen:
                with contextlib.suppress(Failure):
                    yield self.entry(name, "", {})

    def layers_of(self, name: str, remembered: Layer | None, unset: Collection[str]) -> list[Layer]:
        """Return the defaults and then the host's own layers, which lose the keys that are `unset`."""
        layers = self.validated(self.written(self.known_as(name)))
        defaults = layers[: len(self.files)]
        own = [replace(layer, values=without(layer.values, unset)) for layer in layers[len(self.files) :]]
        if not remembered:
            return [*defaults, *own]
        of_box = [replace(layer, values=only(layer.values, OF_THE_BOX)) for layer in own]
        kind = self.find(remembered.recipe, self.where).kind
        values = validate(without(remembered.values, unset), kind, f"what {name} remembers")
        return [*defaults, *of_box, Layer(remembered.recipe, values)]

    def entry(
        self,
        name: str,
        chosen: str,
        overrides: dict[str, Any],
        remembered: Layer | None = None,
        unset: Collection[str] = (),
    ) -> Entry[S]:
        """Return a host's settings. `chosen` is the recipe that the command line names, if any."""
        layers = self.layers_of(name, remembered, unset)
        on_command_line = self.located(chosen or str(overrides.get("recipe", "")))
        written_recipe = on_command_line or layers[-1].recipe
        recipe = self.find(written_recipe, "--recipe")
        given, left_out = self.merged(layers, recipe)
        if name:
            given = self.with_destination(name, given)
        changes = with_absolute_paths(validate(overrides, recipe.kind, "--set"))
        given = {**layered(given, changes, recipe.kind), "recipe": written_recipe}
        warnings = []
        if name and left_out:
            warnings.append(f"leaving out settings written for another recipe: {', '.join(dict.fromkeys(left_out))}")
        from_host = layers[-1].values if remembered else None
        settings = self.to_settings(given, recipe)
        return Entry(name, settings, given, changes, warnings, from_host, listed_as=self.known_as(name))

    def with_destination(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        """Take the address from the entry's name if it has none. A user or a port that --host adds outranks its own."""
        from_name = {} if "address" in given.get("ssh", {}) else split_destination(self.known_as(name))
        typed = {} if name in self.hosts else split_destination(name)
        typed.pop("address", None)
        lower = validate({"ssh": from_name}, Settings, f"--host {name}")
        upper = validate({"ssh": typed}, Settings, f"--host {name}")
        return merge(merge(lower, given), upper)

    def to_settings(self, given: dict[str, Any], recipe: Named[S]) -> S:
        try:
            values = references.with_secrets(given)
            if values != given:  # what refers to a secret could not be checked before
                values = validate(values, recipe.kind, self.where)
            settings = msgspec.convert({**plain(values), "recipe": recipe.name}, recipe.kind)
            return settings if "log" in given.get("serve", {}) else with_own_log(settings)
        except Invalid as error:
            raise usage_error(self.origin(written_key(given, error.key)), str(error)) from None
        except msgspec.ValidationError as error:
            raise usage_error(self.where, f"the settings do not suit {recipe.name}: {error}") from None


def suits_any_recipe(values: dict[str, Any]) -> bool:
    return values.keys() <= fields(Settings).keys()


def with_own_log(settings: S) -> S:
    """Give a second instance of a recipe a default log with its own name in it."""
    serve = getattr(settings, "serve", None)
    if settings.instance_name == settings.recipe or not isinstance(serve, Serve):
        return settings
    stem, suffix = posixpath.splitext(serve.log)
    return replace(settings, serve=replace(serve, log=f"{stem}-{settings.instance}{suffix}"))


def locate(recipe: str, *folders: Path) -> str:
    """Return a recipe's name as it is, or its file's full path, in the first of these folders that has it."""
    if not recipe.endswith(".py"):
        return recipe
    paths = [(folder / os.path.expanduser(recipe)).resolve() for folder in folders]
    return str(next(filter(Path.is_file, paths), paths[0]))
