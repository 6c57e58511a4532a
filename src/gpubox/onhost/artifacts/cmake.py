"""Configuring and building with CMake and Ninja."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterator, TypedDict

from ..runtime import commands, files, ownership, stamps
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..system import machine
from . import git, program, repair, revert

MEMORY_PER_JOB = 2 << 30
MOST_JOBS = 8
KILLED = r"signal 9|\bKilled\b|out of memory|memory exhausted"


class Project(TypedDict):
    source: str
    build: str
    defines: dict[str, str]
    outputs: dict[str, str]  # target: file


class ConfigureFacts(TypedDict):
    differences: list[str]
    cached: dict[str, str]  # what CMake's cache has for the names whose values an earlier step finds


class BuildFacts(TypedDict):
    cached: dict[str, str]
    stamped: bool  # we built these very inputs, and the programs are as we left them
    clean: bool  # failing that, Ninja finds nothing to do
    inputs: str  # names the program: the same inputs make the same one


def build_folders() -> list[str]:
    """Return the folders that any instance has configured."""
    entries = (entry for stamp in stamps.of_instance("*") for entry in stamp.items())
    return [path for path, entry in entries if isinstance(entry, dict) and "defined" in entry]


def cache_of(project: Project) -> dict[str, str]:
    return dict(re.findall(r"(?m)^([\w.+-]+):\w+=(.*)$", files.read(f"{project['build']}/CMakeCache.txt")))


def cached(project: Project, names: list[str]) -> dict[str, str]:
    cache = cache_of(project) if names else {}
    return {name: cache.get(name, "") for name in names}


def with_defines(project: Project, defines: dict[str, str]) -> Project:
    return {**project, "defines": {**defines, **project["defines"]}}


def inspect(stamp: str, project: Project, found_later: list[str]) -> ConfigureFacts:
    now = cached(project, found_later)
    return {"differences": differences(stamp, with_defines(project, now)), "cached": now}


def differences(stamp: str, project: Project) -> list[str]:
    """The names that CMake's cache has otherwise than wanted. None means configured."""
    cache = cache_of(project)
    record = stamps.merged(stamp).get(project["build"], {})
    is_whole = "CMAKE_HOME_DIRECTORY" in cache and files.size(f"{project['build']}/build.ninja")
    if not record.get("finished", True) or not is_whole:
        return ["build.ninja"]
    wanted = {"CMAKE_GENERATOR": "Ninja", **project["defines"]}
    changed = [name for name, value in wanted.items() if os.path.expanduser(cache.get(name, "")) != value]
    return changed + [name for name in record.get("defined", []) if name not in wanted]


@contextlib.contextmanager
def going_back_on_failure(stamp: str) -> Iterator[None]:
    try:
        yield
    except Failure:
        revert.go_back(os.path.dirname(stamp))
        raise


def configure(stamp: str, project: Project) -> None:
    build = project["build"]
    defines = project["defines"]
    defined = stamps.merged(stamp).get(build, {}).get("defined", [])
    cache = Path(build, "CMakeCache.txt")
    if not os.path.lexists(build):
        os.makedirs(build)
        ownership.note(build, grows=True)
    is_cut = "CMAKE_HOME_DIRECTORY" not in cache_of(project)
    if cache.exists() and (
        is_cut or any(re.search("_COMPILER$|_GENERATOR$", name) for name in differences(stamp, project))
    ):
        cache.rename(kept := files.aside(cache))  # CMake cannot change these in place
        meter.note(f"configuring afresh; the old cache is kept as {kept}")
    stamps.note(stamp, build, {"finished": False, "defined": sorted({*defined, *defines})})
    options = [f"-U{name}" for name in defined if name not in defines] + [f"-D{k}={v}" for k, v in defines.items()]
    meter.progress("configuring")
    with going_back_on_failure(stamp):
        argv = ["cmake", "-S", project["source"], "-B", build, "-G", "Ninja", *options]
        result = commands.stream(argv)
        if result.code and repair.restore_sources(project["source"]):
            result = commands.stream(argv)
        if result.code:
            raise Failure("CMake could not configure the project", evidence=result.lines)
    stamps.note(stamp, build, {"finished": True, "defined": sorted(defines)})


def compilers(project: Project) -> list[str]:
    return ["/usr/bin/c++", *(value for name, value in project["defines"].items() if name.endswith("_COMPILER"))]


def inputs(project: Project, stamped: dict[str, object]) -> dict[str, object]:
    """What a build depends on. What cannot be seen now, for want of git or a compiler, counts as unchanged."""
    tree = git.tree(project["source"], os.path.relpath(project["build"], project["source"]))
    unseen = {name: value for name, value in stamped.items() if name in (*compilers(project), "tree")}
    return {
        **unseen,
        **machine.toolchain(*compilers(project)),
        **({"tree": tree} if tree["commit"] else {}),
        "defines": project["defines"],
    }


def inspect_build(stamp: str, project: Project, found_later: list[str]) -> BuildFacts:
    project = with_defines(project, values := cached(project, found_later))
    record = stamps.merged(stamp).get(project["build"], {})
    now = inputs(project, record.get("inputs", {}))
    outputs = [files.signature(path) for path in project["outputs"].values()]
    stamped = record == {"inputs": now, "outputs": outputs}
    clean = False
    if not stamped and all(map(program.is_whole, project["outputs"].values())):
        clean = "no work to do" in commands.run("ninja", "-C", project["build"], "-n", *project["outputs"]).text
    return {"cached": values, "stamped": stamped, "clean": clean, "inputs": files.digest(now)}


def job_count(cores: int, available: int, most: int = MOST_JOBS) -> int:
    return max(1, min(most, cores, available // MEMORY_PER_JOB))


def mend(project: Project, said: str) -> bool:
    """After a failed build: whether there was damage, which is now mended."""
    restored = repair.restore_sources(project["source"])
    removed = repair.remove_cut_objects(project["build"])
    if re.search(r"ninja: error|file truncated|file format not recognized|malformed archive", said):
        commands.stream(["cmake", "-S", project["source"], "-B", project["build"]])
        commands.run("ninja", "-C", project["build"], "-t", "clean")
        return True
    return restored or removed


def build(stamp: str, project: Project, jobs: int | None, most_jobs: int) -> None:
    before = inputs(project, {})
    jobs = jobs or job_count(machine.cores(), machine.memory()["MemAvailable"], most_jobs)
    os.environ["NINJA_STATUS"] = "[%f/%t] "

    def on_line(line: str) -> None:
        print(line)
        if count := re.match(r"\[(\d+)/(\d+)\] ", line):
            meter.progress(f"compiling, {jobs} at a time", int(count[1]), int(count[2]))

    for path in project["outputs"].values():
        if not program.is_whole(path):
            files.remove(path)
    mended = False
    with going_back_on_failure(stamp):
        while True:
            meter.progress(f"compiling, {jobs} at a time")
            result = commands.stream(["ninja", "-C", project["build"], f"-j{jobs}", *project["outputs"]], on_line)
            if not result.code:
                break
            if not mended and (mended := mend(project, result.text)):
                before = inputs(project, {})
                continue
            if jobs == 1 or not re.search(KILLED, result.text):
                raise Failure("the build failed", evidence=result.lines)
            jobs //= 2
            meter.note(f"a compiler was killed, most likely for memory; going on with {jobs} at a time")
    record(stamp, project, before)


def record(stamp: str, project: Project, made_from: dict[str, object]) -> None:
    commands.check_output("sync", *project["outputs"].values())
    revert.include(stamp, project["source"])
    outputs = [files.signature(path) for path in project["outputs"].values()]
    stamps.note(stamp, project["build"], {"inputs": made_from, "outputs": outputs})
