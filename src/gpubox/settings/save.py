"""--save: noting the hosts that run the command line's settings, and then writing those into the inventory."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import filelock
import yaml

from gpubox.onhost.runtime import files
from gpubox.onhost.runtime.errors import LOCKED, USAGE, Failure
from gpubox.recipe import Recipe
from gpubox.registry import DEFAULT, RECIPES
from gpubox.report.events import Emit, Note, Output
from gpubox.runner.target import Target
from gpubox.settings.draft import Draft, dotted
from gpubox.settings.inventory import Entry, Inventory
from gpubox.settings.layers import as_inventory, as_yaml
from gpubox.settings.secrets import Secrets

LOCK_SECONDS = 60
Run = tuple[Entry[Recipe], Collection[str]]  # an entry, and the other instances on its host


class Saver:
    """`hosts` is what --host was given."""

    def __init__(self, paths: Sequence[Path], hosts: Sequence[str], secrets: Secrets, with_recipe: bool) -> None:
        self.paths = paths
        self.hosts = hosts
        self.secrets = secrets
        self.with_recipe = with_recipe
        self.runs: list[Run] = []
        self.first_draft = self.new_draft()

    def new_draft(self) -> Draft[Recipe]:
        absent = {path: "" for path in self.paths if not path.exists()}
        return Draft(Inventory(self.paths, RECIPES.find, DEFAULT, absent), self.secrets, self.with_recipe)

    def draft(self, runs: Sequence[Run]) -> Draft[Recipe]:
        """The inventory as it is now, with the settings of these runs. What could not be saved is refused."""
        draft = self.new_draft()
        additions = [draft.addition(entry, instances) for entry, instances in runs]
        try:
            draft.add(additions, [name for name in self.hosts if name in draft.inventory.members])
            for path in draft.changes:
                require_writable(path)
        except (Failure, yaml.YAMLError) as error:
            entries = as_inventory({addition.name: addition.values for addition in additions})
            message = f"the settings cannot be saved in {' or '.join(map(str, draft.changes))}: {error}"
            fix = f"leave out --save, and give these an entry of their own:\n{entries}".rstrip()
            raise Failure(message, fix, code=USAGE) from None
        return draft

    def note(self, target: Target) -> None:
        """The host runs its entry's settings."""
        instances = [other["name"] for other in target.neighbours]
        addition = self.first_draft.addition(target.entry, instances)
        if addition.secrets:
            how = "write it in by hand, or give it with --set each time"
            message = f"{' and '.join(dotted(addition.secrets))} is not saved, since it holds a secret; {how}"
            target.result.warnings.append(message)
            target.emit(Note(message, "warning"))
        if addition.values:
            self.runs.append((target.entry, instances))
        else:
            target.emit(Note("the command line sets nothing to save"))

    def save(self, emit: Emit) -> None:
        """Another run may be saving too, so the files are read again under a lock."""
        if not self.runs:
            return
        with contextlib.ExitStack() as locks:
            for path in sorted({path.resolve() for path in self.paths if is_writable(path)}):
                locks.enter_context(locked(path))
            draft = self.draft(list(self.runs))
            for path, changes in draft.changes.items():
                write(path, draft.inventory.texts[path])
                emit(Output(f"\nSaved in {path}:\n{as_yaml(changes)}"))


def is_writable(path: Path) -> bool:
    """The file, if it is there, and its folder."""
    real = path.resolve()
    folder = next(filter(Path.exists, real.parents))
    return all(os.access(each, os.W_OK) for each in (real, folder) if each.exists())


def require_writable(path: Path) -> None:
    if not is_writable(path):
        raise Failure("it cannot be written")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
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
    copy = files.aside(path.resolve())
    files.write(copy, old, stat.S_IRUSR | stat.S_IWUSR)
    try:
        files.overwrite(path, text)
    except OSError:
        files.overwrite(path, old.decode())
        copy.unlink()
        raise
    copy.unlink()
