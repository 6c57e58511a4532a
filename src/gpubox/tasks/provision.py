"""provision, its steps one by one, and preflight."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpubox.tasks.command import command, split

if TYPE_CHECKING:
    from invoke.tasks import Task

    from gpubox.runner.target import Target
    from gpubox.tasks.request import Request

STEPS = {
    "driver": "Install the GPU driver if a card has none, or find the CoreX SDK.",
    "tools": "Install the build tools.",
    "cuda": "Add NVIDIA's repository and install the CUDA toolkit.",
    "libs": "Install the FFmpeg and curl development packages.",
    "cutlass": "Download, verify and unpack CUTLASS.",
    "model": "Download and verify the model.",
    "source": "Clone the engine, or move the clone to source.ref.",
    "configure": "Run CMake.",
    "build": "Compile the engine.",
    "python": "Download Python 3.10 (paddleocr-vl).",
    "packages": "Install Paddle and FastDeploy (paddleocr-vl).",
    "service": "Install the unit and switch to the wanted release.",
    "verify": "Prove that the server answers a real request.",
}


def known_checks(names: list[str] | None) -> list[str]:
    from gpubox.diagnosis.checks import NAMES
    from gpubox.onhost.runtime.errors import USAGE, Failure
    from gpubox.settings.conform import nearest

    for name in split(names):
        if name not in NAMES:
            raise Failure(f"--skip-check: there is no check {name}; {nearest(name, NAMES)}", code=USAGE)
    return split(names)


def run_steps(
    request: Request,
    only: str = "",
    from_: str = "",
    dry_run: bool = False,
    force: bool = False,
    serial: bool = False,
    reboot: bool = False,
    skip_check: list[str] | None = None,
    via: str = "",
    batch: str = "",
) -> None:
    """Take a box from a bare OS to a server that has answered a request. Safe to run again at any time."""
    from gpubox.onhost.runtime.errors import USAGE, Failure
    from gpubox.runner import closing, plan
    from gpubox.runner.apply import Run
    from gpubox.runner.courier import Courier
    from gpubox.runner.target import offline

    if via not in ("", "controller"):
        raise Failure(f"--via takes only controller, not {via!r}", code=USAGE)
    options = plan.Options(
        split([only]), from_, dry_run or request.dry, force, serial, reboot, known_checks(skip_check)
    )
    entries, courier = request.entries(), Courier(force) if via else None
    for entry in entries:
        plan.choose(offline(entry, request.secrets)[1], options, entry.settings.recipe)

    def work(target: Target) -> None:
        Run(target, options, courier).go()
        closing.close(target, brief=len(entries) > 1)

    request.on_hosts(work, entries, batch)


def step_task(name: str) -> Task[Any]:
    def run(request: Request, **flags: Any) -> None:
        run_steps(request, only=name, **flags)

    run.__wrapped__, run.__doc__ = run_steps, STEPS[name]  # type: ignore[attr-defined]
    unused = ["via"] * (name not in ("cutlass", "model", "source", "python")) + ["reboot"] * (
        name not in ("driver", "service")
    )
    return command(run, name, without=("only", "from_", "serial", *unused))


provision = command(run_steps, "provision")
STEP_TASKS = [step_task(name) for name in STEPS]


@command
def preflight(request: Request, skip_check: list[str] | None = None) -> None:
    """Say whether a host is fit, with every problem and its fix. Changes nothing."""
    from gpubox.runner.preflight import examine

    skipped = known_checks(skip_check)
    request.on_hosts(lambda target: examine(target, skipped))
