"""The ways to take a command line whose --model does not show whether it is GGUF or safetensors."""

from typing import NamedTuple

from gpubox.onhost.runtime.errors import Failure
from gpubox.operations.by_inventory import Check, before_connecting
from gpubox.operations.selection import Selection
from gpubox.recipe import Recipe
from gpubox.settings.document import NotOfRecipe
from gpubox.settings.inventory import Entry


class Reading(NamedTuple):
    selection: Selection
    entries: list[Entry[Recipe]]
    failure: Failure | None = None  # what is wrong with the settings, if this reading turns out to be the right one

    def checked(self) -> "Reading":
        if self.failure:
            raise self.failure
        return self


def of_host(selection: Selection, name: str, check: Check) -> list[Reading]:
    """Return the one reading, or else that as GGUF and that as safetensors. One at least has entries."""
    found = []
    for each in selection.readings():
        try:
            found.append(Reading(each, before_connecting(each, name, check)))
        except Failure as failure:
            found.append(Reading(each, [], failure))
    likely = [each for each in found if not isinstance(each.failure, NotOfRecipe)]
    if any(each.entries for each in likely):
        return likely
    return [(likely or found)[0].checked()]


def with_entries(readings: list[Reading]) -> Reading:
    """Return one that says how to reach the host and the hub."""
    return next(each for each in readings if each.entries)
