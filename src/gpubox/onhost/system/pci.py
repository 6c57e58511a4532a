"""The cards on the PCI bus, which can be seen with no driver."""

from __future__ import annotations

import glob
import os
from typing import TypedDict

from ..runtime import files

NVIDIA = "0x10de"
ILUVATAR = "0x1e3e"
NOT_CARDS = ("04", "06", "0c")  # the PCI classes of a card's sound device, a bridge and a USB port


class Card(TypedDict):
    device: str
    driver: str


def cards(vendor: str) -> list[Card]:
    found: list[Card] = []
    for slot in sorted(glob.glob("/sys/bus/pci/devices/*")):
        if files.read(f"{slot}/vendor").strip() == vendor and files.read(f"{slot}/class")[2:4] not in NOT_CARDS:
            holder = os.path.basename(os.readlink(f"{slot}/driver")) if os.path.islink(f"{slot}/driver") else ""
            found.append({"device": files.read(f"{slot}/device").strip(), "driver": holder})
    return found


def are_all_taken(found: list[Card]) -> bool:
    """Whether other drivers, such as nouveau, hold all these cards.

    A try to load NVIDIA's module then fails, and udev's rules go on trying until the next boot.
    """
    return bool(found) and all(card["driver"] not in ("", "nvidia") for card in found)
