"""A working server is stopped only when its successor has a chance: its program, model and GPUs are in reach."""

from __future__ import annotations

import os
from typing import Iterator, TypedDict

from ..artifacts import ledger, program
from ..runtime import commands, files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..server.records import Launch, Release, model_of
from ..server.spec import Server
from ..system import units


class Prerequisites(TypedDict):
    """What a command needs in order to start. Only the engine's recipe can tell that."""

    models: list[str]
    gpu_check: list[str]


def troubles(server: Server, launch: Launch, release: Release | None, models: list[str]) -> Iterator[str]:
    command = launch["command"]
    user = launch["user"] or "root"
    path = release["binary"] if release and release["binary"] else "".join(command[:1])
    if path.startswith("/") and not (
        program.is_whole(path) and (not release or program.is_intact(release["artifacts"]["program"]))
    ):
        yield f"its program {path} is missing or damaged"
    if release and not release["by_hand"]:
        needed = [
            release["workdir"],
            os.path.dirname(release["log"]),
            *units.settings(release["unit"], "EnvironmentFile"),
        ]
        yield from (f"{each} is missing" for each in needed if each.startswith("/") and not os.path.exists(each))
    model = model_of(release)
    known = ledger.verified_files()
    named = [os.path.join(launch["workdir"], each) for each in models if each]
    for path in dict.fromkeys([*named, *model["files"], *(each for each in known if os.path.dirname(each) in named)]):
        if commands.run("runuser", "-u", user, "--", "test", "-r", path).code:
            yield f"its model {path} is missing, or closed to {user}"
        elif path in known and known[path]["signature"][0] != files.size(path):
            yield f"its model {path} has changed since it was verified"
        elif path in known and path in model["files"] and model["files"][path]["hash"] not in ("", known[path]["hash"]):
            yield f"its model {path} has been replaced by another"


def require_chance(server: Server, launch: Launch, release: Release | None, needs: Prerequisites) -> None:
    if trouble := next(troubles(server, launch, release, needs["models"]), ""):
        which = f"release {release['id']}" if release else "the unit"
        message = f"{which} could not start, so the server was left as it is: {trouble}"
        raise Failure(message, "put it back, or have it mended: {inv} provision", code=NEEDS_PERSON)
    require_gpus(needs["gpu_check"])


def require_gpus(gpu_check: list[str]) -> None:
    result = commands.run(*gpu_check, seconds=30) if gpu_check else commands.Result(0, "")
    if result.code not in (0, 14):  # 14 is a corrupt infoROM, on a card that works
        message = "a new process cannot reach the GPUs, so the server was left as it is"
        raise Failure(message, "reboot the host, or provision with --reboot", result.lines, NEEDS_PERSON)
