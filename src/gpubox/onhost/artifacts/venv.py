"""A Python environment with pinned packages, each taken from its own index and no other."""

from __future__ import annotations

import ast
import glob
import os
import re
from pathlib import Path
from typing import TypedDict

from ..net import relay
from ..net.web import Client, Network, Retry, Setback, Source, stall_seconds
from ..runtime import commands, files, made, masks
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..system import units

PASSING = (
    r"ConnectionError|ProtocolError|timed out|Retrying|IncompleteRead|HTTP error 5|DO NOT MATCH THE HASHES|is invalid"
)
HEEDED = """index_url extra_index_url find_links no_index trusted_host proxy cert client_cert keyring_provider cache_dir
no_cache_dir""".split()
VERSIONS = "import importlib.metadata as m\nfor d in m.distributions(): print(d.metadata['Name'], d.version)"


class Pin(TypedDict):
    name: str
    version: str
    index: str
    setting: str


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def ask_versions(interpreter: str) -> dict[str, str] | None:
    """What a person's interpreter has, or None if it does not run."""
    result = commands.ask(interpreter, "-B", "-c", VERSIONS)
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
    return None if not units.state(unit).running and is_damaged(folder) else versions(folder)


def pip_settings(python: str) -> dict[str, str]:
    """Of the host's pip.conf, what says how to reach an index. The rest, such as `user` or `target`, is for others."""
    shown = commands.ask("env", "PIP_USER=0", python, "-m", "pip", "config", "list")  # or it lists only one file
    listed = re.findall(r"(?m)^(global|install)\.([\w-]+)=(.*)", shown.text)
    kept = {
        f"PIP_{normal(name).upper()}": " ".join(ast.literal_eval(value).split("\n")).strip()
        for _, name, value in sorted(listed)
        if normal(name) in HEEDED
    }
    return {**kept, "PIP_CONFIG_FILE": os.devnull}


def by_relay(python: str, settings: dict[str, str]) -> dict[str, str]:
    """These settings of pip's, changed so that it asks the relay for everything, and its own cache for nothing."""
    usual = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"
    settings = {"PIP_INDEX_URL": commands.must(python, "-c", usual), **settings}
    changed = {name: relay.relayed(value) for name, value in settings.items()}
    servers = re.findall(r"http://(?:[^/\s@]+@)?([\w.-]+)", " ".join(changed.values()))
    return {**changed, "PIP_PROXY": relay.address(), "PIP_TRUSTED_HOST": " ".join(servers), "PIP_NO_CACHE_DIR": "1"}


def ensure(
    folder: str, base: str, pins: list[Pin], index: str, never: list[str], network: Network, requirements: list[str]
) -> None:
    """The folder is named by its pins, so one that a server runs from is only ever mended, not changed."""
    python, wheels = f"{folder}/bin/python", Path(folder, "wheels")
    meter.progress("making the environment")
    if is_damaged(folder):
        Path(folder).rename(kept := files.aside(Path(folder)))
        made.follow(Path(folder), kept)
        meter.note(f"files of {folder} were missing or cut short; it is made again, and kept as {kept}")
    if versions(folder) is None:
        commands.must(base, "-m", "venv", "--clear", folder)
        made.note(folder, grows=True)
    files.write(Path(folder, "never.txt"), "".join(f"{name}<0\n" for name in never))
    settings, network = pip_settings(python), relay.patience_with(network)
    timeout = relay.HOLD_SECONDS if relay.address() else stall_seconds(network)

    def pip(what: str, source: str, fix: str, indexes: dict[str, str], *args: str) -> None:
        def attempt(_: Source) -> None:
            limits = [
                "--no-input",
                "--disable-pip-version-check",
                "--retries=2",
                f"--timeout={timeout:.0f}",
            ]
            result = commands.follow([python, "-m", "pip", *limits, *args], on_line, environment=environment)
            if result.code and (trouble := re.search(rf".*({PASSING}).*", result.text)):
                raise Setback(trouble[0][:300], answered=True)
            if result.code:
                raise Failure(f"pip could not get {what}", fix, result.lines)

        def on_line(line: str) -> None:
            print(masks.masked(line))
            if line.lstrip().startswith("Downloading") and line not in begun:
                begun.add(line)
                retry.progressed()

        begun: set[str] = set()
        environment = by_relay(python, {**settings, **indexes}) if relay.address() else {**settings, **indexes}
        meter.progress(f"installing {what}")
        retry = Retry(Client(network), [Source(source)], what, fix)
        retry.run(attempt)

    for pin in pins:
        wanted = f"{pin['name']}=={pin['version']}"
        fix = f"check {pin['setting']}.version and .index; on a bad network set python.index or network.proxy"
        # pip takes the best version from any index it knows, so the pinned wheel is fetched with only its own in view.
        files.remove(wheels)
        own = {"PIP_EXTRA_INDEX_URL": pin["index"]}  # in variables, since a URL may hold a token
        only = ["--no-deps", "--only-binary=:all:", f"--dest={wheels}"]
        pip(wanted, pin["index"], fix, {**own, "PIP_INDEX_URL": pin["index"]}, "download", *only, wanted)
        general = {**own, "PIP_INDEX_URL": index} if index else own
        install = ["install", f"--constraint={folder}/never.txt", *map(str, wheels.glob("*.whl"))]
        if pin is pins[-1] and requirements:  # together, so that pip settles on versions that suit them all
            install, fix = [*install, *requirements], f"check python.requirements; {fix}"
        pip(f"{pin['name']}'s dependencies", index or "pip", fix, general, *install)
    files.remove(wheels)
    commands.must("sync", "--file-system", folder)
    files.write(Path(folder, "finished"), str(weight(folder)))
