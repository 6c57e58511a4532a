"""--save: writing the command line's settings into the inventory, once the hosts run them."""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Generic

import yaml

from gpubox.onhost.runtime import files
from gpubox.onhost.runtime.errors import LOCKED, USAGE, Failure
from gpubox.settings.draft import Addition, Draft
from gpubox.settings.inventory import Entry, Inventory, S
from gpubox.settings.layers import as_inventory, as_yaml
from gpubox.settings.secrets import Secrets

LOCK_SECONDS = 60


class Saver(Generic[S]):
    """`groups` are the names that --host was given. A group among them gets the values that all its hosts share."""

    def __init__(
        self, read_inventory: Callable[[], Inventory[S]], groups: Sequence[str], secrets: Secrets, with_recipe: bool
    ) -> None:
        self.read_inventory = read_inventory
        self.groups = groups
        self.secrets = secrets
        self.with_recipe = with_recipe
        self.runs: list[tuple[Entry[S], Collection[str]]] = []  # each entry, with the other instances on its host
        self.original = self.new_draft()

    def new_draft(self) -> Draft[S]:
        return Draft(self.read_inventory(), self.secrets, self.with_recipe)

    def require_savable(self, entries: Sequence[Entry[S]]) -> None:
        self.draft([(entry, ()) for entry in entries])

    def draft(self, runs: Sequence[tuple[Entry[S], Collection[str]]]) -> Draft[S]:
        """Read the inventory and add the settings of these runs, or refuse if they could not be saved."""
        draft = self.new_draft()
        additions = [draft.addition(entry, instances) for entry, instances in runs]
        try:
            draft.add(additions, [name for name in self.groups if name in draft.inventory.members])
            if not all(map(is_writable, draft.changes)):
                raise Failure("it cannot be written")
        except (Failure, yaml.YAMLError) as error:
            entries = as_inventory({addition.name: addition.values for addition in additions})
            message = f"the settings cannot be saved in {' or '.join(map(str, draft.changes))}: {error}"
            fix = f"leave out --save, and give these an entry of their own:\n{entries}".rstrip()
            raise Failure(message, fix, code=USAGE) from None
        return draft

    def add(self, entry: Entry[S], other_instances: Collection[str]) -> Addition:
        """Note that a host runs this entry's settings, and return what will be saved of them."""
        addition = self.original.addition(entry, other_instances)
        if addition.values:
            self.runs.append((entry, other_instances))
        return addition

    def save(self, on_saved: Callable[[str], None]) -> None:
        """Write the files. Another run may be saving too, so they are read again under a lock."""
        if not self.runs:
            return
        writable = {path.resolve() for path in self.original.inventory.texts if is_writable(path)}
        with contextlib.ExitStack() as locks:
            for path in sorted(writable):
                locks.enter_context(locked(path))
            draft = self.draft(list(self.runs))
            for path, changes in draft.changes.items():
                write(path, draft.inventory.texts[path])
                on_saved(f"\nSaved in {path}:\n{as_yaml(changes)}")


def is_writable(path: Path) -> bool:
    """Whether the file, if it exists, and its folder can be written."""
    real = path.resolve()
    folder = next(filter(Path.exists, real.parents))
    return all(os.access(each, os.W_OK) for each in (real, folder) if each.exists())


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    import filelock  # slow to import, and only --save needs it

    lock = filelock.SoftFileLock(path.with_name(f".{path.name}.lock"), timeout=LOCK_SECONDS)
    try:
        with lock:
            yield
    except filelock.Timeout:
        message = f"the settings are not saved, since another run holds {path}"
        raise Failure(message, f"if none is running, remove {lock.lock_file}", code=LOCKED) from None


def write(path: Path, text: str) -> None:
    """Write in place, so that the file keeps its owner, permissions and links. A copy stands beside it meanwhile."""
    if not path.exists():
        files.write(path.resolve(), text, 0o666)
        return
    old = path.read_bytes()
    copy = files.aside_name(path.resolve())
    files.write(copy, old, stat.S_IRUSR | stat.S_IWUSR)
    try:
        files.overwrite(path, text)
    except OSError:
        files.overwrite(path, old.decode())
        copy.unlink()
        raise
    copy.unlink()
