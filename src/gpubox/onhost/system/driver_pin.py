"""The apt pin that keeps NVIDIA's repository from replacing the driver."""

from __future__ import annotations

import os

from .. import migrate
from ..runtime import files
from . import apt, apt_sources
from .driver import PACKAGES, matching

LIBRARIES = ["libnvidia-compute*", "libcuda1"]  # the packages that have libcuda
REPOSITORY = "/cuda/repos/"
GUARD = "/etc/apt/preferences.d/gpubox-keep-driver"
GUARD_TEXT = f"""\
# Written by gpubox: NVIDIA's repository supplies the toolkit, and never replaces or upgrades the driver.
Package: {" ".join(PACKAGES)}
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""


def is_guarded() -> bool:
    """Whether apt is kept from replacing the driver with one from NVIDIA's repository."""
    if os.path.exists(GUARD):
        return not (files.is_remnant(GUARD, GUARD_TEXT) or migrate.is_old_driver_pin(GUARD))
    # A driver that came from NVIDIA's repository has to go on coming from there, so it needs no guard.
    libraries = matching(LIBRARIES, apt.installed())
    return any(apt.is_in_index(name, index) for name in libraries for index in apt.indexes_of(REPOSITORY))


def guard(installer: apt.Apt) -> None:
    if apt_sources.lists_naming(REPOSITORY) and not (apt.indexes_of(REPOSITORY) or os.path.exists(GUARD)):
        installer.update()  # only the index can tell whether the driver came from there
    if not is_guarded():
        files.write(GUARD, GUARD_TEXT)
