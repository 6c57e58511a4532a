"""--save: writing what the command line sets into the inventory."""

import os
import stat
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from gpubox.onhost.runtime import files, masks
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.recipes.registry import DEFAULT, RECIPES
from gpubox.report.events import Note, Output
from gpubox.runner.target import Target
from gpubox.settings import document, editing, inventory_files
from gpubox.settings.document import plain
from gpubox.settings.inventory import Entry, Inventory
from gpubox.settings.layers import as_inventory, layered, merge
from gpubox.settings.secrets import ENVIRONMENT, Secrets
from gpubox.steps.recipe import Recipe

Values = dict[str, Any]


class Keeper:
    def __init__(self, paths: Sequence[Path], secrets: Secrets, with_recipe: bool) -> None:
        self.paths, self.secrets, self.with_recipe = paths, secrets, with_recipe
        self.lock = threading.Lock()

    def texts(self) -> dict[Path, str]:
        return {path: document.text_of(path) if path.exists() else "" for path in self.paths}

    def file_of(self, entry: Entry[Recipe]) -> Path:
        """The last that has the entry, or else the last of all."""
        texts = self.texts()
        name = Inventory(self.paths, RECIPES.find, DEFAULT, texts).known_as(entry.name)
        having = [path for path in self.paths if name in inventory_files.read(path, texts[path]).hosts]
        return (having or self.paths)[-1]

    def divided(self, values: Values, section: str = "") -> tuple[Values, Values]:
        """Those that may be written, and those that hold a secret."""
        public: Values = {}
        secret: Values = {}
        for key, value in values.items():
            if isinstance(value, dict):
                for part, inner in zip((public, secret), self.divided(value, key), strict=True):
                    part |= {key: inner} if inner else {}
            else:
                written = f"{key}={' '.join(map(str, value)) if isinstance(value, list) else value}"
                is_secret = section == ENVIRONMENT and masks.is_named_secret(key, value)
                part = secret if is_secret or self.secrets.mask(written) != written else public
                part[key] = value
        return public, secret

    def settings_of(self, entry: Entry[Recipe]) -> tuple[Values, Values]:
        has_recipe = self.with_recipe or "recipe" in entry.overrides
        return self.divided(plain({**entry.overrides, **({"recipe": entry.given["recipe"]} if has_recipe else {})}))

    def draft(self, entry: Entry[Recipe]) -> str:
        """The new text. Read back, this entry must mean what the run does, and the rest be as it was."""
        path, texts = self.file_of(entry), self.texts()
        old, (values, secret) = Inventory(self.paths, RECIPES.find, DEFAULT, texts), self.settings_of(entry)
        name = old.known_as(entry.name)
        own = plain(old.files[self.paths.index(path)].hosts.get(name, {}))
        displaced = missing(own, layered(own, values, type(entry.settings)))
        try:
            if not os.access(next(filter(Path.exists, (path, *path.absolute().parents))), os.W_OK):
                raise Failure("it cannot be written")
            text = editing.edited(texts[path], {"hosts": {name: merge(displaced, values)}})
            new = Inventory(self.paths, RECIPES.find, DEFAULT, {**texts, path: text})
            if new.entry(entry.name, "", secret).settings != entry.settings or rest(new, name) != rest(old, name):
                raise Failure(f"with the other settings of {name}, they would mean something else")
        except (Failure, YAMLError) as error:
            fix = f"leave out --save, and give these an entry of their own:\n{as_inventory({name: values})}".rstrip()
            raise Failure(f"the settings cannot be saved in {path}: {error}", fix, code=USAGE) from None
        return text

    def keep(self, target: Target) -> None:
        values, secret = self.settings_of(target.entry)
        if secret:
            how = "write it in by hand, or give it with --set each time"
            message = f"{' and '.join(dotted(secret))} is not saved, since it holds a secret; {how}"
            target.result.warnings.append(message)
            target.emit(Note(message, "warning"))
        if values:
            with self.lock:
                write(path := self.file_of(target.entry), self.draft(target.entry))
            target.emit(Output(f"\nSaved in {path}:\n{as_inventory({target.entry.name: values})}"))
        else:
            target.emit(Note("the command line sets nothing to save"))


def write(path: Path, text: str) -> None:
    """In one step, through any link, and with the mode that it had."""
    path = path.resolve()
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    files.write(path, text, mode or 0o666)
    if mode:
        path.chmod(mode)  # whatever the umask is


def missing(old: Values, new: Values) -> Values:
    """The keys that only the old has, each with None."""
    inner = {
        key: missing(old[key], new[key]) for key in old.keys() & new.keys() if isinstance(new[key], dict) and old[key]
    }
    return dict.fromkeys(old.keys() - new.keys()) | {key: gone for key, gone in inner.items() if gone}


def rest(inventory: Inventory[Recipe], name: str) -> object:
    return [file._replace(hosts={**file.hosts, name: {}}) for file in inventory.files]


def dotted(values: Values) -> Iterator[str]:
    for key, value in values.items():
        yield from (f"{key}.{inner}" for inner in dotted(value)) if isinstance(value, dict) else [key]
