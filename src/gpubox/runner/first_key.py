"""The key that a new server is given when nobody has one."""

import secrets
import threading
from collections.abc import Callable

from gpubox.onhost.gateway import api_keys
from gpubox.onhost.pool import keys
from gpubox.onhost.releases import service
from gpubox.remote.calls import call
from gpubox.runner.target import Target


def new_key() -> str:
    return f"sk-{secrets.token_hex(24)}"


def is_needed(facts: service.Facts) -> bool:
    """Whether the box has never had a key. One whose keys were all revoked is meant to have none."""
    known = facts["gateway"]["key_store"]
    return facts["auth"] == "gateway" and not known["keys"] and not known["revoked"]


class FirstKey:
    """One key for all the hosts of a run."""

    def __init__(self) -> None:
        self.key = new_key()
        self.lock = threading.Lock()
        self.is_shown = False

    def issue(self, target: Target, show: Callable[[str], None]) -> None:
        """Show the key, and only then give it to the host, so that an interrupted run leaves no key that nobody has."""
        with self.lock:
            target.result.data.setdefault("server", {})["key"] = self.key
            show("the one above" if self.is_shown else f"{self.key}  (shown only this once)")
            self.is_shown = True
        target.session.as_root(call(keys.add_first, api_keys.hashed(self.key)))
