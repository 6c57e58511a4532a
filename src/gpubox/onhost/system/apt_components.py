"""Enabling further components of the system's own archive, such as Debian's non-free."""

from __future__ import annotations

import re
from typing import Sequence

from ..runtime import files
from ..runtime.meter import meter
from . import apt_sources, distributions
from .distributions import Distribution

# An entry is a line that starts with "deb", or a stanza of a .sources file.
ENTRY = r"(?im)^[ \t]*deb[ \t].*|^[\w-]+:.*(?:\n[ \t]*\S.*)*"
COMPONENTS = r"(?im)^(?:[ \t]*deb[ \t]+(?:\[.*?\][ \t]+)?\S+[ \t]+\S+|Components:)([^#\n]*[^#\s])"


def components_of(entry: str, system: Distribution) -> list[str]:
    """Return the entry's components if it takes programs from the system's own archive, and otherwise none."""
    entry = re.sub(r"#.*", "", entry)
    is_unused = re.search(r"(?im)^Enabled:\s*no|^Types:\s*deb-src\s*$|cdrom:", entry)
    has_other_key = "signed-by" in entry.lower() and f"/{system.family.name}-archive-keyring" not in entry
    names_system = system.codename in entry or f"/{system.family.name}" in entry
    found = re.search(COMPONENTS, entry)
    return found[1].split() if found and names_system and not (is_unused or has_other_key) else []


def lacking_in(texts: Sequence[str], wanted: Sequence[str], system: Distribution) -> list[str]:
    """Return the components that the lists lack. Lists that name no archive of the system's are left as they are."""
    enabled = set()
    for text in texts:
        for entry in re.findall(ENTRY, text):
            enabled.update(components_of(entry, system))
    return [name for name in wanted if name not in enabled] if "main" in enabled else []


def added_to(text: str, components: Sequence[str], system: Distribution) -> str:
    """Add the components wherever the list has the system's `main`."""
    more = "".join(f" {name}" for name in components)

    def extend(entry: re.Match[str]) -> str:
        if "main" not in components_of(entry[0], system):
            return entry[0]
        return re.sub(COMPONENTS, lambda found: found[0] + more, entry[0])

    return re.sub(ENTRY, extend, text)


def lacking(wanted: Sequence[str]) -> list[str]:
    return lacking_in([files.read(path) for path in apt_sources.lists()], wanted, distributions.current())


def enable(wanted: Sequence[str]) -> None:
    components = lacking(wanted)
    for path in apt_sources.lists():
        old = files.read(path)
        new = added_to(old, components, distributions.current())
        if new != old:
            mode = path.stat().st_mode & 0o777  # a list with a login may be closed to others
            kept = f"{files.aside_name(path)}.bak"
            files.write(kept, path.read_bytes(), mode)
            files.write(path, new, mode)
            meter.note(f"{path} now has {' '.join(components)}; the original is kept as {kept}")
