"""A Python environment with pinned packages, each taken from its own index and no other."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator, TypedDict

from ..net.web import NetworkOptions
from ..runtime import commands, files, ownership
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from ..system import systemd
from . import authorship, in_use
from .pip import Pip, normal

VERSIONS = "import importlib.metadata as m\nfor d in m.distributions(): print(d.metadata['Name'], d.version)"


class Pin(TypedDict):
    name: str
    version: str
    index: str  # "" leaves it to pip
    setting: str


def ask_versions(interpreter: str) -> dict[str, str] | None:
    """Return the packages of the user's interpreter, or None if it does not run."""
    result = commands.run(interpreter, "-B", "-c", VERSIONS)
    return None if result.code else {normal(row[0]): row[-1] for row in map(str.split, result.lines) if row}


def versions(folder: str) -> dict[str, str] | None:
    """Return the packages of an environment of gpubox's, or None if it was never finished."""
    if not (Path(folder, "finished").exists() and Path(folder, "bin/python").exists()):
        return None
    found = {}
    for info in Path(folder).glob("lib/*/site-packages/*.dist-info"):
        name, _, version = info.stem.partition("-")
        found[normal(name)] = version
    return found


def size_of(folder: str) -> int:
    """Return the bytes of an environment's files, other than the bytecode that Python writes as it runs."""
    return sum(os.lstat(path).st_size for path in files.under(f"{folder}/lib") if not path.endswith(".pyc"))


def is_damaged(folder: str) -> bool:
    return int(files.read(f"{folder}/finished").strip("\0") or 0) > size_of(folder)


def inspect(folder: str, unit: str) -> dict[str, str] | None:
    """Look for damage only while the server is down. That takes a while, and until then damage does no harm."""
    return None if not systemd.state(unit).running and is_damaged(folder) else versions(folder)


def ensure(
    folder: str,
    base: str,
    pins: list[Pin],
    index: str,
    forbidden: list[str],
    network: NetworkOptions,
    requirements: list[str],
) -> None:
    with making(folder):
        create(folder, base)
        files.write(Path(folder, "never.txt"), "".join(f"{name}<0\n" for name in forbidden))
        pip = Pip(f"{folder}/bin/python", network)
        for pin in pins:
            # The other requirements go with the last pin, so that pip settles on versions that suit them all.
            install_pin(pip, folder, pin, index, requirements if pin is pins[-1] else [])


@contextlib.contextmanager
def making(folder: str) -> Iterator[None]:
    """Let the block make the environment, or repair it, and then mark it as finished.

    It is named by its pins, so one that a server runs from never changes.
    """
    meter.progress("making the environment")
    needs_repair = is_damaged(folder)
    if needs_repair and in_use.has_process_in(folder):
        message = f"files of {folder} are missing or cut short, and a program is running from it"
        raise Failure(message, "stop every server that uses it, and run again", code=NEEDS_PERSON)
    with set_aside(Path(folder)) if needs_repair else contextlib.nullcontext():
        yield
        commands.check_output("sync", "--file-system", folder)
        files.write(Path(folder, "finished"), str(size_of(folder)))


@contextlib.contextmanager
def set_aside(folder: Path) -> Iterator[None]:
    """Move the folder away for the length of the block. If that fails, bring it back, since a release may need it."""
    kept = files.set_aside(folder)
    ownership.follow(folder, kept)
    try:
        yield
    except Failure:
        files.remove(folder)
        kept.rename(folder)
        ownership.follow(kept, folder)
        raise
    meter.note(f"files of {folder} were missing or cut short; it is made again, and kept as {kept}")


def create(folder: str, base: str) -> None:
    """Make an empty environment, unless a finished one is there."""
    if versions(folder) is None:
        must_stay = in_use.InUse().runs_from(Path(folder)) or authorship.user_changes(folder)
        commands.check_output(base, "-m", "venv", *(() if must_stay else ["--clear"]), folder)
        ownership.note(folder, may_change=True)


def install_pin(pip: Pip, folder: str, pin: Pin, index: str, requirements: list[str]) -> None:
    """Download the pinned wheel from its own index alone, and then install it with its dependencies.

    In one step, pip would take the best version from any index that it knows.
    """
    wheels = Path(folder, ".gpubox-wheels")
    wanted = f"{pin['name']}=={pin['version']}"
    fix = f"check {pin['setting']}.version and .index; on a bad network set network.pip_mirror or network.proxy"
    files.remove(wheels)
    indexes = {"PIP_EXTRA_INDEX_URL": pin["index"]} if pin["index"] else {}
    download = ["download", "--no-deps", "--only-binary=:all:", f"--dest={wheels}", wanted]
    only_its_own = {**indexes, "PIP_INDEX_URL": pin["index"]} if pin["index"] else {}
    pip.run(wanted, pin["index"] or "pip", fix, only_its_own, *download)
    if index:
        indexes["PIP_INDEX_URL"] = index
    if requirements:
        fix = f"check python.requirements; {fix}"
    arguments = ["install", f"--constraint={folder}/never.txt", *map(str, wheels.glob("*.whl")), *requirements]
    pip.run(f"{pin['name']}'s dependencies", index or "pip", fix, indexes, *arguments)
    files.remove(wheels)
