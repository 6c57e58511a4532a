"""Checking plain data against a section's types, with errors that name the place, the key and the cure."""

import difflib
import functools
import re
import shlex
import typing
from collections.abc import Iterable
from typing import Any

import msgspec

from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.runtime.redaction import MASK
from gpubox.settings import references
from gpubox.settings.common import Section
from gpubox.settings.document import plain, usage_error
from gpubox.settings.secrets import SECRET_SECTION, VARIABLES

SECRETS = r"password|passwd|api.?key|^token$"


@functools.cache
def fields(section: type) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def keys_of(section: type, prefix: str = "") -> list[str]:
    """Every dotted key."""
    nested = (
        keys_of(kind, f"{prefix}{name}.") if is_section(kind) else [prefix + name]
        for name, kind in fields(section).items()
    )
    return [key for keys in nested for key in keys]


def nearest(name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, 1, 0.6)
    return f"did you mean {close[0]}?" if close else f"choose from: {', '.join(names)}"


def mapping(data: Any, where: str, key: str) -> dict[str, Any]:
    if data is not None and not isinstance(data, dict):
        hint = "; a colon needs a space after it" if ":" in str(data) else ""
        raise usage_error(where, f"{key} must be a section of key: value lines, not {data!r}{hint}")
    return data or {}


def validate(data: Any, section: type, where: str, prefix: str = "") -> dict[str, Any]:
    """The data with each value in its setting's type. A key with no value is left out."""
    known = fields(section)
    checked = {}
    for name, value in mapping(data, where, prefix.rstrip(".") or "the entry").items():
        here = getattr(name, "origin", where)
        key = prefix + name
        if name not in known:
            raise usage_error(here, f"unknown key {key}; {suggestion(name, section)}")
        if key == SECRET_SECTION:
            checked[name] = discreetly(value, known[name], here)
        elif is_section(known[name]):
            checked[name] = validate(value, known[name], here, f"{key}.")
        elif value is not None:
            checked[name] = leaf(value, known[name], here, key)
    return checked


def discreetly(data: Any, section: type, where: str) -> dict[str, Any]:
    """However it is mistyped, none of it is repeated."""
    try:
        return validate(data, section, where)
    except Failure:
        form = "alerts: {command: TEXT}, the text being one line, in quotes or after >-, with no mask in it"
        raise usage_error(where, f"expected {form}; what is there is not shown, since it may hold a token") from None


def suggestion(name: str, section: type) -> str:
    if re.search(SECRETS, name):
        return f"secrets stay out of the inventory; use one of {', '.join(VARIABLES.values())}"
    if name.startswith("ansible_"):
        return "that is Ansible's; here a host has ssh: {address: ..., user: ..., port: ...}"
    if ":" in name:
        return "a colon needs a space after it"
    deeper = [key for key in keys_of(section) if key == name or key.endswith(f".{name}")]
    return (
        f"did you mean {' or '.join(deeper)}, indented under its section?" if deeper else nearest(name, fields(section))
    )


def leaf(value: Any, kind: Any, where: str, key: str) -> Any:
    parts = list(unfold(kind))
    texts = list(texts_in(value))
    if any(re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]", text) for text in texts):
        raise usage_error(where, f"{key} has a line break or another control character")
    if any(text == MASK or f"//{MASK}@" in text for text in texts):
        raise usage_error(where, f"{key} has {MASK} where gpubox masked a secret; put the secret itself there")
    try:
        if isinstance(value, str) and any(typing.get_origin(part) is list for part in parts):
            value = shlex.split(value) if key.endswith("_args") else re.split(r"[,\s]+", value.strip())
        elif isinstance(value, str) and value.isdecimal() and int in parts and str in parts:
            value = int(value)
        elif isinstance(value, list):
            value = list(map(plain, value))  # msgspec takes no subclass of str for the name of a field
        if not key.startswith(references.FOR_THE_ENGINE) and any(map(references.names_in, texts)):
            return value  # it is checked once the secret is in it
        return msgspec.convert(value, kind, strict=False)
    except ValueError as error:
        reason = str(error).replace("`", "")
        if choices := [
            choice for part in parts if typing.get_origin(part) is typing.Literal for choice in typing.get_args(part)
        ]:
            reason = nearest(str(value), map(str, choices))
        for part in parts:
            if isinstance(part, msgspec.Meta) and part.description and f"regex {part.pattern!r}" in str(error):
                reason = f"Expected {part.description}"
        raise usage_error(where, f"{key} cannot be {value!r}: {reason[0].lower()}{reason[1:]}") from None


def texts_in(value: Any) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from texts_in(part)


def unfold(kind: Any) -> Iterable[Any]:
    yield kind
    inner = typing.get_type_hints(kind, include_extras=True).values() if typing.is_typeddict(kind) else ()
    for argument in (*typing.get_args(kind), *inner):
        yield from unfold(argument)
