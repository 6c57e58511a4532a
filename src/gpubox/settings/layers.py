"""Layers of settings as plain data: reading them from the command line, and putting one over another."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from gpubox.settings import document
from gpubox.settings.common import Section
from gpubox.settings.document import Key, plain, usage_error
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
    """Put the upper settings over the lower, and drop the lower ones that they displace."""
    kept = dict(lower)
    for name, section in fields(kind).items():
        if is_section(section) and name in lower:
            displaced = displaced_keys(section, lower[name], upper.get(name, {}))
            kept[name] = {key: value for key, value in lower[name].items() if key not in displaced}
    return merge(kept, upper)


def as_yaml(data: dict[str, Any]) -> str:
    return yaml.safe_dump(plain(data), sort_keys=False, allow_unicode=True, width=9999)


def as_inventory(entries: dict[str, dict[str, Any]]) -> str:
    return as_yaml({"hosts": entries})


def as_flags(sections: dict[str, dict[str, Any]]) -> list[str]:
    """Spell the settings as --set flags."""
    flags = []
    for section, values in sections.items():
        for key, value in values.items():
            written = yaml.safe_dump([plain(value)], default_flow_style=True, allow_unicode=True, width=10**6)
            flags += ["--set", f"{section}.{key}={written.strip()[1:-1]}"]
    return flags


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
        layer = merge(layer, nested(path, value))
    return layer


def displaced_keys(section: type[Section], lower: dict[str, Any], upper: dict[str, Any]) -> set[str]:
    displaced: set[str] = set()
    for key, value in upper.items():
        displaced.update(section.displaces.get(key, ()))
        if key in lower and lower[key] != value:
            displaced.update(section.outdates.get(key, ()))
    return displaced


def only(values: dict[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Return the values of these dotted keys."""
    kept = {}
    for name, value in values.items():
        if prefix + name in keys:
            kept[name] = value
        elif isinstance(value, dict) and (inner := only(value, keys, f"{prefix}{name}.")):
            kept[name] = inner
    return kept


def without(values: dict[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Return the values but for these dotted keys, and for any section that they leave empty."""
    kept = {}
    for name, value in values.items():
        rest = without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        is_emptied = value != {} and rest == {}
        if prefix + name not in keys and not is_emptied:
            kept[name] = rest
    return kept


def nested(dotted_key: str, value: Any) -> dict[str, Any]:
    """Return the layer of the command line that sets only this key."""
    for name in reversed(dotted_key.split(".")):
        key = Key(name)
        key.origin = "--set"
        value = {key: value}
    return dict(value)


def dotted(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in dotted(value))
        else:
            yield key


def written_key(data: Any, dotted: str) -> str:
    """Return the deepest part of a dotted key that was written somewhere, and so knows its origin."""
    found = ""
    for name in dotted.split("."):
        if not isinstance(data, dict) or name not in data:
            break
        found = next(key for key in data if key == name)
        data = data[name]
    return found


def folder_of(key: str) -> Path:
    """Return the folder of the file in which the key was written, or else the current one."""
    return getattr(key, "folder", Path())


def with_absolute_paths(values: dict[str, Any]) -> dict[str, Any]:
    """Make the paths of the controller's own files absolute."""
    for key, value in values.get("ssh", {}).items():
        if key in LOCAL_FILES:
            values["ssh"][key] = str((folder_of(key) / os.path.expanduser(value)).absolute())
    return values
