"""The checks before a working server is stopped: the next release's program, model and GPUs must be within reach."""

from __future__ import annotations

import itertools
import os
from typing import Iterator, TypedDict

from ..artifacts import ledger, program
from ..runtime import commands, files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..server import records
from ..server.records import Launch, Release, model_of
from ..system import units


class Prerequisites(TypedDict):
    """What a command needs in order to start. Only the engine's recipe can tell that."""

    models: list[str]
    gpu_check: list[str]


def require_startable(launch: Launch, release: Release | None, prerequisites: Prerequisites) -> None:
    problems = itertools.chain(of_program(launch, release), of_model(launch, release, prerequisites["models"]))
    if problem := next(problems, ""):
        which = f"release {release['id']}" if release else "the unit"
        message = f"{which} could not start, so the server was left as it is: {problem}"
        raise Failure(message, "put it back, or have it repaired: {inv} provision", code=NEEDS_PERSON)
    require_gpus(prerequisites["gpu_check"])


def of_program(launch: Launch, release: Release | None) -> Iterator[str]:
    path = release["binary"] if release and release["binary"] else "".join(launch["command"][:1])
    is_damaged = not program.is_whole(path) or (release and not records.is_intact(release))
    if path.startswith("/") and is_damaged:
        yield f"its program {path} is missing or damaged"
    if not release or release["by_hand"]:
        return
    environment_files = units.settings(release["unit"], "EnvironmentFile")
    for needed in (release["workdir"], os.path.dirname(release["log"]), *environment_files):
        if needed.startswith("/") and not os.path.exists(needed):
            yield f"{needed} is missing"


def of_model(launch: Launch, release: Release | None, models: list[str]) -> Iterator[str]:
    user = launch["user"] or "root"
    recorded = model_of(release)["files"]
    verified = ledger.verified_files()
    named = [os.path.join(launch["workdir"], model) for model in models if model]
    in_named_folders = [path for path in verified if os.path.dirname(path) in named]
    for path in dict.fromkeys([*named, *recorded, *in_named_folders]):
        if commands.run("runuser", "-u", user, "--", "test", "-r", path).code:
            yield f"its model {path} is missing, or {user} cannot read it"
        elif path not in verified:
            continue
        elif verified[path]["signature"][0] != files.size(path):
            yield f"its model {path} has changed since it was verified"
        elif path in recorded and recorded[path]["hash"] not in ("", verified[path]["hash"]):
            yield f"its model {path} has been replaced by another"


def require_gpus(gpu_check: list[str]) -> None:
    result = commands.run(*gpu_check, seconds=30) if gpu_check else commands.Result(0, "")
    if result.code not in (0, 14):  # 14 is a corrupt infoROM, on a card that works
        message = "a new process cannot reach the GPUs, so the server was left as it is"
        raise Failure(message, "reboot the host, or provision with --reboot", result.lines, NEEDS_PERSON)
