"""Reading inventory files, and merging several into one."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.settings import document
from gpubox.settings.conform import mapping, nearest
from gpubox.settings.document import complaint

DEFAULT, VARIABLE = Path("inventories/hosts.yml"), "GPUBOX_INVENTORY"
PARTS = ["defaults", "hosts", "groups"]
ANSIBLE = (
    r"(?m)^\[[\w.:-]+\]\s*(?:[#;].*)?$|^[^#;\n]*\bansible_\w+\W?\s*[=:]"  # INI's groups; variables
    r"|^(?!defaults:|hosts:|groups:)\w+:.*\n(?:\s*(?:#.*)?\n)*[ \t]+(?:hosts|children|vars):"  # YAML's groups
)
OUR_FORM = """write it in gpubox's form, where ansible_host, ansible_user and ansible_port go under ssh:
defaults:
  ssh: {user: ocadmin}
groups:
  rack1: {hosts: [gpu1]}
hosts:
  gpu1:
    ssh: {address: 192.0.2.11, port: 22}"""


def chosen(flags: Sequence[str], must_exist: bool = True) -> list[Path]:
    """Those of --inventory, or else of the variable, or else the usual one if it is there."""
    if named := [Path(flag).expanduser() for flag in flags if flag]:
        return named
    named = [Path(part).expanduser() for part in os.environ.get(VARIABLE, "").split(os.pathsep) if part]
    if absent := [path for path in named if must_exist and not path.exists()]:
        raise complaint(VARIABLE, f"{absent[0]} does not exist")
    return named or ([DEFAULT] if DEFAULT.is_file() or not must_exist else [])


def read(path: Path, text: str) -> dict[str, Any]:
    text = text.removeprefix(document.BOM)
    try:
        top = mapping(document.parse(text, str(path), True), str(path), "the inventory")
        for key in top:
            if key not in PARTS and not key.startswith(("x-", ".")):  # those two hold anchors
                raise complaint(getattr(key, "origin", str(path)), f"unknown key {key}; {nearest(key, PARTS)}")
    except Failure:
        if re.search(ANSIBLE, text):
            raise Failure(f"{path} is an Ansible inventory, which gpubox cannot read", OUR_FORM, code=USAGE) from None
        raise
    return {part: mapping(top.get(part), str(path), part) for part in PARTS}


def over(lower: Any, upper: Any) -> Any:
    """A key with no value is left out, so it replaces nothing."""
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return lower if upper is None else upper
    keys = {key: key for key in lower} | {key: key for key in upper if upper[key] is not None or key not in lower}
    return {key: over(lower.get(key), upper.get(key)) for key in keys.values()}  # each key knows its own file


def merged(paths: Sequence[Path], texts: Mapping[Path, str]) -> dict[str, Any]:
    """Later files win. `texts` stand for those of some of them."""
    whole: dict[str, Any] = {part: {} for part in PARTS}
    for path in paths:
        whole = over(whole, read(path, texts[path] if path in texts else document.text_of(path)))
    return whole
