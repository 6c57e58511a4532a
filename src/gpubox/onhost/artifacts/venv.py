"""A Python environment with pinned packages, each taken from its own index and no other."""

from __future__ import annotations

import contextlib
import glob
import os
from pathlib import Path
from typing import Iterator, TypedDict

from ..net.web import NetworkOptions
from ..runtime import commands, files, ownership
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from ..system import systemd
from . import authorship, in_use
from .pip import Pip
from .pip import normal as normal

VERSIONS = "import importlib.metadata as m\nfor d in m.distributions(): print(d.metadata['Name'], d.version)"


class Pin(TypedDict):
    name: str
    version: str
    index: str
    setting: str


def ask_versions(interpreter: str) -> dict[str, str] | None:
    """What a person's interpreter has, or None if it does not run."""
    result = commands.run(interpreter, "-B", "-c", VERSIONS)
    return None if result.code else {normal(row[0]): row[-1] for row in map(str.split, result.lines) if row}


def versions(folder: str) -> dict[str, str] | None:
    """What an environment of ours has, or None if it was never finished."""
    if not (Path(folder, "finished").exists() and Path(folder, "bin/python").exists()):
        return None
    names = [
        Path(info).stem.partition("-") for info in glob.glob(f"{glob.escape(folder)}/lib/*/site-packages/*.dist-info")
    ]
    return {normal(name): version for name, _, version in names}


def weight(folder: str) -> int:
    """The bytes of an environment's files, less those that Python makes as it runs."""
    return sum(os.lstat(path).st_size for path in files.under(f"{folder}/lib") if not path.endswith(".pyc"))


def is_damaged(folder: str) -> bool:
    return int(files.read(f"{folder}/finished").strip("\0") or 0) > weight(folder)


def inspect(folder: str, unit: str) -> dict[str, str] | None:
    """Weighing takes a while, so it is done only when the server is down. Until then the damage does no harm."""
    return None if not systemd.state(unit).running and is_damaged(folder) else versions(folder)


def ensure(
    folder: str,
    base: str,
    pins: list[Pin],
    index: str,
    never: list[str],
    network: NetworkOptions,
    requirements: list[str],
) -> None:
    """The folder is named by its pins, so one that a server runs from is only ever mended, not changed."""
    meter.progress("making the environment")
    if not is_damaged(folder):
        return install(folder, base, pins, index, never, network, requirements)
    if in_use.has_process_in(folder):
        message = f"files of {folder} are missing or cut short, and a program is running from it"
        raise Failure(message, "stop every server that uses it, and run again", code=NEEDS_PERSON)
    with set_aside(Path(folder)):
        install(folder, base, pins, index, never, network, requirements)


@contextlib.contextmanager
def set_aside(folder: Path) -> Iterator[None]:
    """A release may still run from it, so it comes back if the block fails."""
    folder.rename(kept := files.aside(folder))
    ownership.follow(folder, kept)
    try:
        yield
    except Failure:
        files.remove(folder)
        kept.rename(folder)
        ownership.follow(kept, folder)
        raise
    meter.note(f"files of {folder} were missing or cut short; it is made again, and kept as {kept}")


def install(
    folder: str,
    base: str,
    pins: list[Pin],
    index: str,
    never: list[str],
    network: NetworkOptions,
    requirements: list[str],
) -> None:
    python = f"{folder}/bin/python"
    wheels = Path(folder, ".gpubox-wheels")
    if versions(folder) is None:
        must_stay = in_use.InUse().runs_from(Path(folder)) or authorship.persons_work(folder)
        commands.check_output(base, "-m", "venv", *(() if must_stay else ["--clear"]), folder)
        ownership.note(folder, grows=True)
    files.write(Path(folder, "never.txt"), "".join(f"{name}<0\n" for name in never))
    pip = Pip(python, network)
    for pin in pins:
        wanted = f"{pin['name']}=={pin['version']}"
        fix = f"check {pin['setting']}.version and .index; on a bad network set python.index or network.proxy"
        # pip takes the best version from any index it knows, so the pinned wheel is fetched with only its own in view.
        files.remove(wheels)
        own = {"PIP_EXTRA_INDEX_URL": pin["index"]}
        only = ["--no-deps", "--only-binary=:all:", f"--dest={wheels}"]
        pip.run(wanted, pin["index"], fix, {**own, "PIP_INDEX_URL": pin["index"]}, "download", *only, wanted)
        general = {**own, "PIP_INDEX_URL": index} if index else own
        arguments = ["install", f"--constraint={folder}/never.txt", *map(str, wheels.glob("*.whl"))]
        if pin is pins[-1] and requirements:  # together, so that pip settles on versions that suit them all
            arguments = [*arguments, *requirements]
            fix = f"check python.requirements; {fix}"
        pip.run(f"{pin['name']}'s dependencies", index or "pip", fix, general, *arguments)
    files.remove(wheels)
    commands.check_output("sync", "--file-system", folder)
    files.write(Path(folder, "finished"), str(weight(folder)))
