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
    chosen: dict[str, str]  # see chosen_defines


class BuildFacts(TypedDict):
    chosen: dict[str, str]
    stamped: bool  # we built these very inputs, and the programs are as we left them
    clean: bool  # failing that, Ninja finds nothing to do
    inputs: str  # a digest of the build's inputs, which identifies the program that they produce


def build_folders() -> list[str]:
    """Return the folders that any instance has configured."""
    entries = (entry for stamp in stamps.of_instance("*") for entry in stamp.items())
    return [path for path, entry in entries if isinstance(entry, dict) and "defined" in entry]


def cache_of(project: Project) -> dict[str, str]:
    return dict(re.findall(r"(?m)^([\w.+-]+):\w+=(.*)$", files.read(f"{project['build']}/CMakeCache.txt")))


def chosen_defines(configure_stamp: str, project: Project) -> dict[str, str]:
    """Return the defines that CMake was last given besides the project's own, such as those for this host's cards."""
    defined = stamps.merged(configure_stamp).get(project["build"], {}).get("defined", [])
    names = [name for name in defined if name not in project["defines"]]
    cache = cache_of(project) if names else {}
    return {name: cache.get(name, "") for name in names}


def with_defines(project: Project, defines: dict[str, str]) -> Project:
    return {**project, "defines": {**defines, **project["defines"]}}


def inspect(stamp: str, project: Project) -> ConfigureFacts:
    chosen = chosen_defines(stamp, project)
    return {"differences": differences(stamp, with_defines(project, chosen)), "chosen": chosen}


def differences(stamp: str, project: Project) -> list[str]:
    """Name the defines that CMake's cache has otherwise than wanted. An empty list means that it is configured."""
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
    defined_before = stamps.merged(stamp).get(build, {}).get("defined", [])
    if not os.path.lexists(build):
        os.makedirs(build)
        ownership.note(build, may_change=True)
    cache = Path(build, "CMakeCache.txt")
    if cache.exists() and needs_new_cache(stamp, project):
        kept = files.set_aside(cache)
        meter.note(f"configuring afresh; the old cache is kept as {kept}")
    stamps.note(stamp, build, {"finished": False, "defined": sorted({*defined_before, *defines})})
    argv = ["cmake", "-S", project["source"], "-B", build, "-G", "Ninja"]
    argv += [f"-U{name}" for name in defined_before if name not in defines]
    argv += [f"-D{name}={value}" for name, value in defines.items()]
    meter.progress("configuring")
    with going_back_on_failure(stamp):
        result = commands.stream(argv)
        if result.code and repair.restore_sources(project["source"]):
            result = commands.stream(argv)
        if result.code:
            raise Failure("CMake could not configure the project", evidence=result.lines)
    stamps.note(stamp, build, {"finished": True, "defined": sorted(defines)})


def compilers(project: Project) -> list[str]:
    return ["/usr/bin/c++", *(value for name, value in project["defines"].items() if name.endswith("_COMPILER"))]


def inputs(project: Project, stamped: dict[str, object]) -> dict[str, object]:
    """Return what a build depends on. What cannot be seen now, for want of git or a compiler, counts as unchanged."""
    tree = git.tree(project["source"], os.path.relpath(project["build"], project["source"]))
    unseen = {name: value for name, value in stamped.items() if name in (*compilers(project), "tree")}
    return {
        **unseen,
        **machine.toolchain(*compilers(project)),
        **({"tree": tree} if tree["commit"] else {}),
        "defines": project["defines"],
    }


def needs_new_cache(stamp: str, project: Project) -> bool:
    """Whether the cache was cut short, or has another compiler or generator, which CMake cannot change in place."""
    if "CMAKE_HOME_DIRECTORY" not in cache_of(project):
        return True
    return any(name.endswith(("_COMPILER", "_GENERATOR")) for name in differences(stamp, project))


def inspect_build(stamp: str, project: Project, configure_stamp: str) -> BuildFacts:
    chosen = chosen_defines(configure_stamp, project)
    project = with_defines(project, chosen)
    record = stamps.merged(stamp).get(project["build"], {})
    now = inputs(project, record.get("inputs", {}))
    outputs = [files.signature(path) for path in project["outputs"].values()]
    stamped = record == {"inputs": now, "outputs": outputs}
    clean = not stamped and is_up_to_date(project)
    return {"chosen": chosen, "stamped": stamped, "clean": clean, "inputs": files.digest(now)}


def job_count(cores: int, available: int, most: int = MOST_JOBS) -> int:
    return max(1, min(most, cores, available // MEMORY_PER_JOB))


def repair_damage(project: Project, output: str) -> bool:
    """After a failed build, repair what a power cut has damaged, and say whether there was any."""
    restored = repair.restore_sources(project["source"])
    removed = repair.remove_cut_objects(project["build"])
    if re.search(r"ninja: error|file truncated|file format not recognized|malformed archive", output):
        commands.stream(["cmake", "-S", project["source"], "-B", project["build"]])
        commands.run("ninja", "-C", project["build"], "-t", "clean")
        return True
    return restored or removed


def is_up_to_date(project: Project) -> bool:
    if not all(map(program.is_whole, project["outputs"].values())):
        return False
    return "no work to do" in commands.run("ninja", "-C", project["build"], "-n", *project["outputs"]).text


def build(stamp: str, project: Project, jobs: int | None, most_jobs: int) -> None:
    """Compile. Repair damage once, and halve the jobs whenever a compiler is killed for memory."""
    made_from = inputs(project, {})
    jobs = jobs or job_count(machine.cores(), machine.memory()["MemAvailable"], most_jobs)
    for path in project["outputs"].values():
        if not program.is_whole(path):
            files.remove(path)
    has_repaired = False
    with going_back_on_failure(stamp):
        while (result := run_ninja(project, jobs)).code:
            if not has_repaired and repair_damage(project, result.text):
                has_repaired = True
                made_from = inputs(project, {})
            elif jobs > 1 and re.search(KILLED, result.text):
                jobs //= 2
                meter.note(f"a compiler was killed, most likely for memory; going on with {jobs} at a time")
            else:
                raise Failure("the build failed", evidence=result.lines)
    record_build(stamp, project, made_from)


def run_ninja(project: Project, jobs: int) -> commands.Result:
    label = f"compiling, {jobs} at a time"

    def on_line(line: str) -> None:
        print(line)
        if count := re.match(r"\[(\d+)/(\d+)\] ", line):
            meter.progress(label, int(count[1]), int(count[2]))

    meter.progress(label)
    argv = ["ninja", "-C", project["build"], f"-j{jobs}", *project["outputs"]]
    return commands.stream(argv, on_line, environment={"NINJA_STATUS": "[%f/%t] "})


def record_build(stamp: str, project: Project, made_from: dict[str, object]) -> None:
    commands.check_output("sync", *project["outputs"].values())
    revert.include(stamp, project["source"])
    outputs = [files.signature(path) for path in project["outputs"].values()]
    stamps.note(stamp, project["build"], {"inputs": made_from, "outputs": outputs})
