"""Layers of settings as plain data: reading them from the command line, and putting one over another."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import yaml

from gpubox.settings import document
from gpubox.settings.document import Text, plain, usage_error
from gpubox.settings.secrets import SECRET_SECTION
from gpubox.settings.validation import fields, is_section

LOCAL_FILES = ("identity_file", "known_hosts", "config_file")


def merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = {key: value for key, value in lower.items() if key not in upper}
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = merge(lower[key], value) if both else value
    return merged


def layered(lower: dict[str, Any], upper: dict[str, Any], kind: type) -> dict[str, Any]:
    """The upper settings over the lower, less those that they displace."""
    kept = dict(lower)
    for name, section in fields(kind).items():
        if is_section(section) and name in lower:
            displaced = {key for written in upper.get(name, {}) for key in section.displaces.get(written, ())}
            changed = [key for key, value in upper.get(name, {}).items() if lower[name].get(key, value) != value]
            displaced |= {key for written in changed for key in section.outdates.get(written, ())}
            kept[name] = {key: value for key, value in lower[name].items() if key not in displaced}
    return merge(kept, upper)


def as_yaml(data: dict[str, Any]) -> str:
    return yaml.safe_dump(plain(data), sort_keys=False, allow_unicode=True, width=9999)


def as_inventory(entries: dict[str, dict[str, Any]]) -> str:
    return as_yaml({"hosts": entries})


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, written = assignment.partition("=")
        if not (equals and path):
            raise usage_error("--set", f"{assignment!r} is not key.path=value")
        if "\n" in assignment or "\r" in assignment:
            raise usage_error("--set", f"{path.strip()} has a line break")
        # A shell command is full of what means something to YAML, such as " #" and ": ".
        is_raw = path.partition(".")[0] == SECRET_SECTION and not re.fullmatch(r'"(\\.|[^"\\])*"', written)
        value: Any = written if is_raw else document.parse(written, f"--set {path}")
        if value is None:
            raise usage_error("--set", f"{path} has no value")
        for name in reversed(path.split(".")):
            key = Text(name)
            key.origin = "--set"
            value = {key: value}
        layer = merge(layer, value)
    return layer


def parse_model(written: str) -> dict[str, Any]:
    """--model OWNER/NAME[:QUANT], as a layer. The hub's address may stand before it, as when it is pasted."""
    found = re.fullmatch(
        r"(?:https://)?(?:(?:hf|huggingface)\.co/)?(\w[\w.-]*/\w[\w.-]*)/?(?::(\w[\w.-]*))?", written.strip()
    )
    if not found:
        raise usage_error(
            "--model", f"{written!r} is not OWNER/NAME or OWNER/NAME:QUANT; a file on the box is model.path"
        )
    return {"model": {"repo": found[1], **({"quant": found[2]} if found[2] else {})}}


def only(values: dict[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    """The values of these dotted keys."""
    kept = {}
    for name, value in values.items():
        if prefix + name in keys:
            kept[name] = value
        elif isinstance(value, dict) and (inner := only(value, keys, f"{prefix}{name}.")):
            kept[name] = inner
    return kept


def written_key(data: Any, dotted: str) -> str:
    """The deepest part of a dotted key that was written somewhere, and so knows its origin."""
    found = ""
    for name in dotted.split("."):
        if not isinstance(data, dict) or name not in data:
            break
        found = next(key for key in data if key == name)
        data = data[name]
    return found


def folder_of(key: str) -> Path:
    """That of the file in which the key was written, or else the current one."""
    return getattr(key, "folder", Path())


def anchored(values: dict[str, Any]) -> dict[str, Any]:
    """The values with the controller's own paths made absolute."""
    for key, value in values.get("ssh", {}).items():
        if key in LOCAL_FILES:
            values["ssh"][key] = str((folder_of(key) / os.path.expanduser(value)).absolute())
    return values
