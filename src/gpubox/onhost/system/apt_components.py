"""Enabling further components of the system's own archive, such as Debian's non-free."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Sequence

from ..runtime import files
from ..runtime.meter import meter
from . import apt_sources, distributions
from .distributions import Distribution

# An entry is a line that starts with "deb", or a stanza of a .sources file.
ENTRY = r"(?im)^[ \t]*deb[ \t].*|^[\w-]+:.*(?:\n[ \t]*\S.*)*"
COMPONENTS = r"(?im)^(?:[ \t]*deb[ \t]+(?:\[.*?\][ \t]+)?\S+[ \t]+\S+|Components:)([^#\n]*[^#\s])"


def components_of(entry: str, system: Distribution, updates: str) -> list[str]:
    """Return the entry's components if it is for this release in the system's own archive, and otherwise none.

    `updates` is a pattern for what may follow the release's name.
    """
    entry = re.sub(r"#.*", "", entry)
    family = system.family.name
    if "signed-by" in entry.lower():
        is_own = f"/{family}-archive-keyring" in entry
    else:
        is_own = bool(re.search(rf"/{family}(-security)?/?\s", entry)) and "://ppa." not in entry
    is_release = re.search(rf"\s({system.codename}|stable|oldstable){updates}(\s|$)", entry)
    is_unused = re.search(r"(?im)^Enabled:\s*no|^Types:\s*deb-src\s*$", entry)
    found = re.search(COMPONENTS, entry)
    return found[1].split() if found and is_own and is_release and not is_unused else []


def lacking_in(texts: Sequence[str], wanted: Sequence[str], system: Distribution) -> list[str]:
    """Return the components that the lists lack. Lists that name no archive of the system's are left as they are."""
    enabled = set()
    for text in texts:
        for entry in re.findall(ENTRY, text):
            enabled.update(components_of(entry, system, updates=""))
    return [name for name in wanted if name not in enabled] if "main" in enabled else []


def added_to(text: str, components: Sequence[str], system: Distribution) -> str:
    """Add the components wherever the list has the system's `main`."""

    def extend(entry: re.Match[str]) -> str:
        present = components_of(entry[0], system, updates="(-updates|-security)?")
        more = "".join(f" {name}" for name in components if name not in present)
        return re.sub(COMPONENTS, lambda found: found[0] + more, entry[0]) if "main" in present else entry[0]

    return re.sub(ENTRY, extend, text)


def lacking(wanted: Sequence[str]) -> list[str]:
    return lacking_in([files.read(path) for path in apt_sources.lists()], wanted, distributions.current())


def enable(wanted: Sequence[str]) -> None:
    """Add them to the lists, and to the originals that come back if a mirror fails."""
    components = lacking(wanted)
    originals = [Path(f"{path}{apt_sources.BACKUP_SUFFIX}") for path in apt_sources.lists()]
    for path in (*apt_sources.lists(), *originals):
        old = files.read(path)
        new = added_to(old, components, distributions.current())
        if new != old:
            mode = path.stat().st_mode & 0o777  # a list with a login may be closed to others
            kept = f"{files.aside_name(path)}.bak"
            files.write(kept, path.read_bytes(), mode)
            files.write(path, new, mode)
            meter.note(f"{path} now has {' '.join(components)}; the original is kept as {kept}")
