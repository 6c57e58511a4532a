"""Which servers a command means, as far as the inventory tells."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations.scope import Scope
from gpubox.operations.selection import Selection
from gpubox.recipe import Recipe
from gpubox.registry import RECIPES
from gpubox.settings.inventory import Entry, Layer

Check = Callable[[Entry[Recipe]], None]  # it refuses an entry that the task cannot use
NOT_ASKED = "this task does not connect, so it uses the defaults. See what the host remembers with {inv} export"


def before_connecting(selection: Selection, name: str, check: Check) -> list[Entry[Recipe]]:
    """Return the inventory's entries for this host, or else one entry that only says how to connect."""
    inventory = selection.inventory
    names = inventory.names_for(name, whole_box=bool(selection.instance))
    if len(names) > 1 or (names and selection.instance):
        names = chosen_entries(selection, name, names)
    asks_for_model = selection.scope is Scope.ONE_THAT_CHATS and bool(selection.model or selection.model_id)
    if selection.scope is not Scope.OFFLINE and (selection.add or asks_for_model or not names):
        return [provisional(selection, name, check)]
    entries = [selection.entry(each) for each in names or [name]]
    for entry in entries:
        check(entry)
        if name and not (names or selection.recipe_name):
            entry.warnings.append(NOT_ASKED)
    return entries


def chosen_entries(selection: Selection, host: str, names: list[str]) -> list[str]:
    """Choose among the inventory's entries for one box."""
    settings = {name: selection.inventory.entry(name, "", {}).settings for name in names}
    if instance := selection.instance or selection.overrides.get("instance"):
        names = [name for name in names if settings[name].instance_name == instance]
        if len(names) > 1:
            raise Failure(
                f"{' and '.join(names)} all have that address and instance", "name one with --host", code=USAGE
            )
        return names
    names = [name for name in names if settings[name].recipe == selection.recipe_name] or names
    if selection.scope is Scope.ANY or selection.add:
        return names[:1]
    if len(names) > 1 and not selection.scope.covers_several:
        raise several(selection, host, [f"{settings[name].instance_name}  (the entry {name})" for name in names])
    return names


def several(selection: Selection, host: str, lines: Sequence[str]) -> Failure:
    fix = "say which, with --instance NAME"
    if selection.model and selection.scope is Scope.ONE_OR_NEW:
        fix = "to serve this model too, use --add. To replace one, say which, with --instance NAME"
    return Failure(f"{host} has several instances", fix, lines, USAGE)


def provisional(selection: Selection, name: str, check: Check) -> Entry[Recipe]:
    """Refuse a command line that would suit no server, whichever recipe the host turns out to have."""
    failures = []
    for recipe in dict.fromkeys([selection.recipe_of_new, *([] if selection.recipe_name else RECIPES)]):
        try:
            entry = replace(selection.entry(name, Layer(recipe, {})), is_provisional=True)
            check(entry)
            return replace(entry, warnings=[])
        except Failure as failure:
            failures.append(failure)
    raise next((failure for failure in failures if "did you mean" in failure.message), failures[0])
