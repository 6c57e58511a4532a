"""Passing a built program to another host that would build the very same one."""

from __future__ import annotations

import base64
import os
import re
from pathlib import Path

from ..net.download import STORE_CLIENT, Downloader
from ..net.part import Item
from ..runtime import commands, files
from ..runtime.meter import meter
from ..system import machine
from . import archive, cmake, git, program
from .artifact import Offer
from .cmake import Project


def has_edited_inputs(stamp: str, project: Project) -> bool:
    """Whether a define names an unpacked tarball, such as a library of headers, that somebody has edited."""
    trees = [value for value in project["defines"].values() if os.path.isdir(value)]
    records = {path.name for path in Path(files.STATE).glob("*/stamps/*.json") if not path.name.startswith("made-")}
    return any(archive.is_altered(str(Path(stamp).with_name(name)), tree) for name in records for tree in trees)


def hardware(project: Project) -> list[str]:
    """Return the processor's features and the cards' architectures, if the build was tuned to this very machine."""
    if "=native" not in files.read(f"{project['build']}/build.ninja"):
        return []
    cards = commands.run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").lines
    return sorted({*machine.cpu_flags(), *cards})


def portable_build_digest(stamp: str, project: Project) -> str:
    """Return a digest that is the same on all hosts that would build the same programs, or "" after a local edit."""
    tree = git.tree(project["source"], os.path.relpath(project["build"], project["source"]))
    facts = machine.inspect([])
    if not tree["commit"] or tree["edits"] or has_edited_inputs(stamp, project):
        return ""
    home = os.path.expanduser("~/")
    defines = {name: value.replace(home, "~/") for name, value in project["defines"].items()}
    # The brackets hold a distribution's patch level, which differs with the day that a host was installed.
    versions = [re.sub(r"\(.*\)", "", commands.run(path, "--version").text) for path in cmake.compilers(project)]
    system = [facts["system"], facts["architecture"], hardware(project)]
    return files.digest(tree["commit"], defines, sorted(project["outputs"]), versions, system)


def offer(stamp: str, project: Project, configure_stamp: str) -> Offer:
    """Offer the built programs, unless they load libraries from the build folder and so are no use elsewhere."""
    chosen = cmake.chosen_defines(configure_stamp, project)
    kind = portable_build_digest(stamp, cmake.with_defines(project, chosen))
    outputs = project["outputs"]
    is_built = kind and cmake.inspect_build(stamp, project, configure_stamp)["stamped"]
    if not is_built or any(f"{project['build']}/" in commands.run("ldd", path).text for path in outputs.values()):
        return {"kind": kind, "files": {}, "manifest": None}
    items = [Item(path=target, size=files.size(path), hash=files.sha256(path)) for target, path in outputs.items()]
    return {"kind": kind, "files": {item["hash"]: outputs[item["path"]] for item in items}, "manifest": items}


def piece(path: str, start: int) -> str:
    """Return 2 MiB of a file in base64, or "" at its end."""
    with open(path, "rb") as file:
        file.seek(start)
        return base64.b64encode(file.read(2 << 20)).decode()


def receive(stamp: str, project: Project, manifest: list[Item]) -> bool:
    """Put another host's programs where the build would. Return False if they cannot be had, or cannot run here."""
    before = cmake.inputs(project, {})
    inbox = Path(project["build"], "gpubox-received")
    downloader = Downloader(STORE_CLIENT, "", "")
    inbox.mkdir(exist_ok=True)
    try:
        for item in manifest:
            arrived = inbox / item["hash"]
            if not downloader.try_stores(item, arrived):
                return False
            arrived.chmod(0o755)
            if lacking := program.missing_libraries(arrived):
                meter.note(f"the other host's {item['path']} needs {', '.join(lacking)}, which this one lacks")
                return False
        files.remove(f"{project['build']}/.ninja_log")  # or Ninja would think that it linked these programs
        for item in manifest:
            output = Path(project["outputs"][item["path"]])
            output.parent.mkdir(parents=True, exist_ok=True)
            files.remove(output)
            os.link(inbox / item["hash"], output)
    finally:
        files.remove(inbox)
    cmake.record_build(stamp, project, before)
    return True


def ensure(
    stamp: str, project: Project, jobs: int | None, most_jobs: int, expected: str, manifest: list[Item] | None = None
) -> None:
    """Fetch the manifest's programs, or else build. `expected` is unused: it only changes the job's inputs digest."""
    if not (manifest and receive(stamp, project, manifest)):
        cmake.build(stamp, project, jobs, most_jobs)
