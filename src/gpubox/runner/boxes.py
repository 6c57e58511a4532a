"""Which entries are the same box, and which of those would be the same server on it."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.recipe import Recipe
from gpubox.remote import ssh_config
from gpubox.settings.inventory import Entry

FIX = "give one of them its own name with the setting instance, and its own serve.port"


def is_numeric(entry: Entry[Recipe]) -> bool:
    return bool(re.fullmatch(r"[\d.]+|.*:.*", entry.settings.ssh.address))


def route(entry: Entry[Recipe]) -> object:
    ssh = entry.settings.ssh
    try:
        return "local" if ssh.address == "local" else ssh_config.resolve(ssh).route
    except Failure:  # connecting will say why
        return ssh.address, ssh.port


def by_box(entries: Sequence[Entry[Recipe]]) -> list[list[Entry[Recipe]]]:
    """Group the entries by box.

    Asking OpenSSH takes time, so entries with different numeric addresses are spared it.
    """
    addresses = {entry.settings.ssh.address for entry in entries}
    if len(entries) == 1 or (len(addresses) == len(entries) and all(map(is_numeric, entries))):
        return [[entry] for entry in entries]

    boxes = collections.defaultdict(list)
    with ThreadPoolExecutor() as pool:
        for entry, way in zip(entries, pool.map(route, entries), strict=True):
            boxes[way].append(entry)
    return list(boxes.values())


def duplicates(chosen: Sequence[Entry[Recipe]], others: Iterable[Entry[Recipe]]) -> Iterator[tuple[Entry[Recipe], str]]:
    """Refuse two chosen entries that are one server. If only one of the two is chosen, yield it with a warning."""
    names = {entry.name for entry in chosen}
    servers = collections.defaultdict(list)
    for entry in (*chosen, *others):
        servers[entry.settings.instance_name].append(entry)
    for instance in dict.fromkeys(entry.settings.instance_name for entry in chosen):
        for first, *more in by_box(servers[instance]):
            if more and first.name in names:
                message = f"{first.name} and {more[0].name} are one server: the instance {instance} of one box"
                if more[0].name in names:
                    raise Failure(message, FIX, code=USAGE)
                yield first, f"{message}; {FIX}"
