"""Checking plain data against a section's types, with errors that name the place, the key and the fix."""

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
from gpubox.settings.document import NotOfRecipe, plain, usage_error
from gpubox.settings.secrets import SECRET_SECTION, VARIABLES

# What other programs call a setting.
SYNONYMS = {
    **dict.fromkeys(["ctx", "ctx_size", "n_ctx", "num_ctx", "context_length", "context_size"], "context"),
    **dict.fromkeys(["parallel", "np", "num_parallel", "concurrency"], "slots"),
    **dict.fromkeys(["ngl", "n_gpu_layers", "num_gpu"], "gpu_layers"),
    **dict.fromkeys(["gpu", "gpus", "cards"], "devices"),
    "alias": "model_name",
}
SIZES = r"context|tokens|_len$"  # the settings that take a number such as 32k
SECRETS = r"password|passwd|api.?key|^token$"


@functools.cache
def fields(section: type) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def keys_of(section: type, prefix: str = "") -> list[str]:
    """Return every dotted key of the section."""
    keys = []
    for name, kind in fields(section).items():
        keys += keys_of(kind, f"{prefix}{name}.") if is_section(kind) else [prefix + name]
    return keys


def nearest(name: str, known: Iterable[str]) -> str:
    """Suggest the known name that is closest to this one, or else list them all."""
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, 1, 0.6)
    return f"did you mean {close[0]}?" if close else f"choose from: {', '.join(names)}"


def mapping(data: Any, where: str, key: str) -> dict[str, Any]:
    if data is not None and not isinstance(data, dict):
        hint = "; a colon needs a space after it" if ":" in str(data) else ""
        raise usage_error(where, f"{key} must be a section of key: value lines, not {data!r}{hint}")
    return data or {}


def validate(data: Any, section: type, where: str, prefix: str = "") -> dict[str, Any]:
    """Return the data with each value in its setting's type. A key with no value is left out."""
    known = fields(section)
    checked = {}
    for name, value in mapping(data, where, prefix.rstrip(".") or "the entry").items():
        here = getattr(name, "origin", where)
        key = prefix + name
        if name not in known:
            raise NotOfRecipe(f"{here}: unknown key {key}; {suggestion(name, section, here)}")
        if key == SECRET_SECTION:
            checked[name] = validate_secret(value, known[name], here)
        elif is_section(known[name]):
            checked[name] = validate(value, known[name], here, f"{key}.")
        elif value is not None:
            checked[name] = validate_value(value, known[name], here, key)
    return checked


def validate_secret(data: Any, section: type, where: str) -> dict[str, Any]:
    """Validate a section whose text must not be repeated, however it is mistyped."""
    try:
        return validate(data, section, where)
    except Failure:
        form = "alerts: {command: TEXT}, the text being one line, in quotes or after >-, with no mask in it"
        raise usage_error(where, f"expected {form}; what is there is not shown, since it may hold a token") from None


def require_key(key: str, section: type, where: str) -> None:
    """Refuse a dotted key that is no setting, no section, and no part of a setting such as serve.environment."""
    for name in key.split("."):
        if not is_section(section):
            return
        if name not in fields(section):
            raise usage_error(where, f"unknown key {key}; {suggestion(name, section, where)}")
        section = fields(section)[name]


def expanded(size: str) -> str:
    """Spell out a count such as 32k or 1M, in which k is 1024."""
    found = re.fullmatch(r"(?i)([0-9]{1,9})([km])", size)
    return str(int(found[1]) << {"k": 10, "m": 20}[found[2].lower()]) if found else size


def suggestion(name: str, section: type, where: str) -> str:
    if re.search(SECRETS, name):
        return f"secrets stay out of the inventory; use one of {', '.join(VARIABLES.values())}"
    if name.startswith("ansible_"):
        return "that is Ansible's; here a host has ssh: {address: ..., user: ..., port: ...}"
    if ":" in name:
        return "a colon needs a space after it"
    word = SYNONYMS.get(name.replace("-", "_"), name.replace("-", "_"))
    keys = [key for key in keys_of(section) if f".{key}".endswith(f".{word}")]
    keys = keys or [key for key in keys_of(section) if word in key.rpartition(".")[2].split("_")]
    if keys:
        is_misplaced = "." in keys[0] and not where.startswith("--")
        return f"did you mean {' or '.join(keys)}{', indented under its section' if is_misplaced else ''}?"
    return nearest(name, fields(section))


def validate_value(value: Any, kind: Any, where: str, key: str) -> Any:
    texts = list(keys_and_texts(value))
    if any(re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]", text) for text in texts):
        raise usage_error(where, f"{key} has a line break or another control character")
    if any(text == MASK or f"//{MASK}@" in text for text in texts):
        raise usage_error(where, f"{key} has {MASK} where gpubox masked a secret; put the secret itself there")
    types = list(types_in(kind))
    try:
        value = reshaped(value, types, key)
        if not key.startswith(references.FOR_THE_ENGINE) and any(map(references.names_in, texts)):
            return value  # it is checked once the secret is in it
        return msgspec.convert(value, kind, strict=False)
    except ValueError as error:
        reason = expectation(value, types, error)
        raise usage_error(where, f"{key} cannot be {value!r}: {reason[0].lower()}{reason[1:]}") from None


def reshaped(value: Any, types: list[Any], key: str) -> Any:
    """Split a text where a list is wanted, and prefer a number where a text would do too."""
    if isinstance(value, str) and any(typing.get_origin(kind) is list for kind in types):
        return shlex.split(value) if key.endswith("_args") else re.split(r"[,\s]+", value.strip())
    if isinstance(value, str) and int in types and re.search(SIZES, key):
        return expanded(value)
    if isinstance(value, str) and value.isdecimal() and int in types and str in types:
        return int(value)
    if isinstance(value, list):
        return list(map(plain, value))  # msgspec takes no subclass of str for the name of a field
    return value


def expectation(value: Any, types: list[Any], error: ValueError) -> str:
    """Say what was expected, in better words than msgspec's where there are any."""
    for kind in reversed(types):
        if isinstance(kind, msgspec.Meta) and kind.description and f"regex {kind.pattern!r}" in str(error):
            return f"Expected {kind.description}"
    literals = [kind for kind in types if typing.get_origin(kind) is typing.Literal]
    choices = [str(choice) for literal in literals for choice in typing.get_args(literal)]
    if choices:
        return nearest(str(value), choices)
    return str(error).replace("`", "")


def keys_and_texts(value: Any) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from keys_and_texts(part)


def types_in(kind: Any) -> Iterable[Any]:
    """Yield the type and all that it is made of: members of unions, items, fields and constraints."""
    yield kind
    inner = typing.get_type_hints(kind, include_extras=True).values() if typing.is_typeddict(kind) else ()
    for argument in (*typing.get_args(kind), *inner):
        yield from types_in(argument)
