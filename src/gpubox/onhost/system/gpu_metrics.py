"""Each card's temperature, power, throttling and memory errors."""

from __future__ import annotations

import re
from typing import TypedDict

from . import gpus

# Tried in order until the vendor's tool accepts one. Newer NVIDIA drivers still accept clocks_throttle_reasons.
QUERIES = [
    "temperature.gpu,power.draw,clocks_throttle_reasons.active,ecc.errors.uncorrected.volatile.total",
    "temperature.gpu,gpu.power.draw",
    "temperature.gpu,power.draw",
]
THERMAL = "thermal"
REASONS = {"power cap": 0x4, "hardware slowdown": 0x8, THERMAL: 0x20 | 0x40, "power brake": 0x80}  # from nvml.h


class Metrics(TypedDict):
    """None stands for a figure that the card does not report."""

    temperature: float | None  # °C
    power: float | None  # W
    throttling: list[str] | None
    ecc_errors: int | None  # uncorrected, since the driver was loaded


def number(cell: str) -> float | None:
    found = re.match(r"\d+(\.\d+)?", cell)
    return float(found[0]) if found else None


def of_row(cells: list[str]) -> Metrics:
    temperature, power, mask, errors = [*cells, "", "", "", ""][:4]
    return {
        "temperature": number(temperature),
        "power": number(power),
        "throttling": throttle_reasons(mask),
        "ecc_errors": int(errors) if errors.isdigit() else None,
    }


def throttle_reasons(mask: str) -> list[str] | None:
    if not mask.startswith("0x"):
        return None
    return [name for name, bits in REASONS.items() if int(mask, 16) & bits]


def read(tool: list[str]) -> list[str]:
    """Return the vendor tool's line for each card."""
    for fields in QUERIES:
        result = gpus.query(tool, f"--query-gpu=index,{fields}")
        if "valid field" not in result.text:
            return [line for line in result.lines if re.match(r"\d+,", line)]
    return []


def by_card(lines: list[str]) -> dict[str, Metrics]:
    rows = (re.split(r",\s*", line) for line in lines)
    return {index: of_row(cells) for index, *cells in rows}
