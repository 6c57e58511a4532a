"""CUDA numbers the cards fastest first, unless it is told to go by the bus, as nvidia-smi does."""

from __future__ import annotations

from typing import Mapping, TypedDict

from . import gpus, processes

VARIABLE = "CUDA_DEVICE_ORDER"
BY_BUS = "PCI_BUS_ID"
FASTEST_FIRST = "FASTEST_FIRST"


class Numbering(TypedDict):
    """How CUDA has numbered the cards for a server that was given no order. Each card is nvidia-smi's number."""

    order: list[int]  # a guess, since CUDA's measure of speed is its own
    in_use: list[int]  # the cards on which nvidia-smi shows the server's processes


def of_server(unit: str) -> Numbering | None:
    """Return None if the cards are all alike, since the two orders are then the same."""
    found = gpus.table(gpus.query(["nvidia-smi"], gpus.FIELDS).text)
    memory = {gpu["name"]: gpu["memory"] for gpu in found}
    if len(memory) < 2:
        return None
    ours = {str(pid) for pid in processes.of_unit(unit)}
    uuids = {uuid for pid, uuid in pairs("--query-compute-apps=pid,gpu_uuid") if pid in ours}
    return {
        "order": [gpu["index"] for gpu in sorted(found, key=lambda gpu: -memory[gpu["name"]])],
        "in_use": [int(index) for index, uuid in pairs("--query-gpu=index,uuid") if uuid in uuids],
    }


def pairs(fields: str) -> list[tuple[str, str]]:
    return [line.partition(", ")[::2] for line in gpus.query(["nvidia-smi"], fields).lines]


def without_default(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without the order that gpubox gives every engine."""
    return {name: value for name, value in environment.items() if (name, value) != (VARIABLE, BY_BUS)}
