"""What a box's other servers could give up, so that one more fits on the cards."""

import contextlib
from collections.abc import Iterator

from gpubox.onhost.runtime.errors import Failure
from gpubox.report.events import Result
from gpubox.runner import fitting
from gpubox.runner.target import Target


def ways(target: Target, devices: list[int], lacking: int) -> list[str]:
    """Return a sentence for each change to another server that alone would free this many MiB on these cards."""
    found: list[str] = []
    with contextlib.suppress(Failure):  # it is only advice
        for entry in target.other_servers() if target.neighbours else []:
            other = Target(entry, target.session, lambda event: None, Result(entry.name))
            found += ways_of(other, devices, lacking)
    return found


def ways_of(other: Target, devices: list[int], lacking: int) -> Iterator[str]:
    if not other.service.engine.sizing:
        return
    other.observe()
    room = fitting.free_memory(other)
    if not (other.service_facts["process"] and room and set(devices) <= set(room.devices)):
        return
    info = fitting.model_info_on(other, at_hub=False)
    fit = fitting.fit_of(other.service.engine, info, room)
    instance = other.host.instance
    for setting, value in fit.ways_to_free(lacking * len(room.devices) // len(devices)).items():
        change = f"{instance} went from serve.{setting}={fit.serve[setting]} to {value}"
        yield f"it would fit if {change}: provision that with --instance {instance} --set serve.{setting}={value}"
