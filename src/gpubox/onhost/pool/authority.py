"""The certificate authority that a pool's clients trust. Each member has its key, and signs its own certificate."""

from __future__ import annotations

from ..gateway import certificates, changes, registration, state
from ..gateway.state import AUTO, Frontend, State
from ..runtime import files
from ..server.spec import Server
from . import record

PATH = f"{certificates.TLS}/pool-authority.pem"
PROPOSED = f"{certificates.TLS}/pool-next-authority.pem"


def text() -> str:
    """Return the authority with its key, or "" if the file is damaged."""
    found = files.read(PATH)
    return found if files.digest(found) == record.load()["authority"] else ""


def keep_later(offered: str, ends: float) -> None:
    """Take this as the pool's authority, unless the one that is here ends later."""
    with record.lock():
        known = record.load()
        is_later = (ends, files.digest(offered)) > (known["authority_ends"], known["authority"])
        if offered and (is_later or not text()):
            state.write(PATH, offered)
            record.store({**known, "authority": files.digest(offered), "authority_ends": ends})


def propose(names: list[str]) -> None:
    """Make a new authority for these names and those of all members. It is not the pool's until it is published."""
    of_members = [name for member in record.present(record.load()).values() for name in member["certificate_names"]]
    state.write(PROPOSED, certificates.new_authority(sorted({*names, *of_members} - {""}), with_neighbours=True))


def publish() -> None:
    with record.lock():
        ends = max(certificates.end_of(PROPOSED), record.load()["authority_ends"] + 1)  # members' clocks may differ
        keep_later(files.read(PROPOSED), ends)
        files.remove(PROPOSED)


def is_in_use(now: State) -> bool:
    return now["authority"] == certificates.authority_path(record.load()["authority"])


def names_of(now: State) -> list[str]:
    """Return the names that this box's certificate needs, if gpubox makes it one."""
    frontends = changes.frontends_of(now)
    return certificates.names_for(now, frontends) if any(each["tls"] == AUTO for each in frontends) else []


def can_sign(names: list[str], path: str = PATH) -> bool:
    return not names or certificates.can_sign(path, names)


def with_authority(now: State, path: str) -> State:
    """Return the state with certificates from this authority, or with "" from a new one of the box's own."""
    kept = dict(now["certificates"])
    if path != now["authority"]:
        kept.pop(AUTO[0], None)
    return certificates.obtain({**now, "authority": path, "certificates": kept}, changes.frontends_of(now))


def adopted(now: State) -> State:
    return with_authority(now, certificates.save_authority(text()))


def allow_new(server: Server, frontend: Frontend, address: str) -> None:
    """Record the user's consent to a new authority for this frontend: the pool's if the box is in one, else its own."""
    names = registration.names_wanted(server, frontend, address)
    if state.load()["pool"]:
        propose(names)
        state.write(certificates.NEXT_AUTHORITY, files.read(PROPOSED))
    else:
        certificates.allow_new_authority(names)
