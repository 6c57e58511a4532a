"""Finding inventory files, and reading one."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.settings import document
from gpubox.settings.document import usage_error
from gpubox.settings.validation import mapping, nearest

DEFAULT = Path("inventories/hosts.yml")
VARIABLE = "GPUBOX_INVENTORY"
PARTS = ["defaults", "hosts", "groups"]
ANSIBLE = (
    r"(?m)^\[[\w.:-]+\]\s*(?:[#;].*)?$|^[^#;\n]*\bansible_\w+\W?\s*[=:]"  # INI's groups; variables
    r"|^(?!defaults:|hosts:|groups:|x-)[\w-]+:.*\n(?:\s*(?:#.*)?\n)*[ \t]+(?:hosts|children|vars):"  # YAML's groups
)
OUR_FORM = """write it in gpubox's form, where ansible_host, ansible_user and ansible_port go under ssh:
defaults:
  ssh: {user: ocadmin}
groups:
  rack1: {hosts: [gpu1]}
hosts:
  gpu1:
    ssh: {address: 192.0.2.11, port: 22}"""


class File(NamedTuple):
    defaults: dict[str, Any]
    hosts: dict[str, dict[str, Any]]
    groups: dict[str, dict[str, Any]]

    def settings_of(self, group: str) -> dict[str, Any]:
        return {key: value for key, value in self.groups.get(group, {}).items() if key != "hosts"}


def chosen(flags: Sequence[str], must_exist: bool = True) -> list[Path]:
    """Return the files of --inventory, or else those of the variable, or else the usual one if it is there."""
    paths = [Path(flag).expanduser() for flag in flags if flag]
    if paths:
        return paths
    paths = [Path(part).expanduser() for part in os.environ.get(VARIABLE, "").split(os.pathsep) if part]
    for path in paths:
        if must_exist and not path.exists():
            raise usage_error(VARIABLE, f"{path} does not exist")
    if paths:
        return paths
    return [DEFAULT] if DEFAULT.is_file() or not must_exist else []


def read(path: Path, text: str) -> File:
    text = text.removeprefix(document.BOM)
    try:
        top = mapping(document.parse(text, str(path), True), str(path), "the inventory")
        for key in top:
            if key not in PARTS and not key.startswith(("x-", ".")):  # those two hold anchors
                raise usage_error(getattr(key, "origin", str(path)), f"unknown key {key}; {nearest(key, PARTS)}")
    except Failure:
        if re.search(ANSIBLE, text):
            raise Failure(f"{path} is an Ansible inventory, which gpubox cannot read", OUR_FORM, code=USAGE) from None
        raise
    defaults, hosts, groups = (mapping(top.get(part), str(path), part) for part in PARTS)
    return File(defaults, entries(hosts, "hosts"), entries(groups, "groups"))


def entries(named: dict[str, Any], kind: str) -> dict[str, dict[str, Any]]:
    return {name: mapping(entry, getattr(name, "origin", ""), f"{kind}.{name}") for name, entry in named.items()}
