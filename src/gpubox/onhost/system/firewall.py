"""The state of ufw, from the files that any user can read.

Its unit is active even when it is off, so that says nothing.
"""

from __future__ import annotations

import os
import re
from typing import TypedDict

from ..runtime import files


class Facts(TypedDict):
    installed: bool
    enabled: bool
    refuses: bool  # whatever no rule allows
    ssh_port: int


def inspect() -> Facts:
    installed = any(os.path.exists(f"{folder}/ufw") for folder in os.get_exec_path())
    return {
        "installed": installed,
        "enabled": installed and bool(re.search(r"(?im)^ENABLED=\W?yes", files.read("/etc/ufw/ufw.conf"))),
        "refuses": not re.search(r"(?m)^DEFAULT_INPUT_POLICY=\W?ACCEPT", files.read("/etc/default/ufw")),
        "ssh_port": int(os.environ.get("SSH_CONNECTION", "22").split()[-1]),
    }
