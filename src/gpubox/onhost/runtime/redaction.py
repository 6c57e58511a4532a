"""Secrets that people put into URLs and variables: telling them, leaving them out, and masking them."""

from __future__ import annotations

import os
import re
from typing import Mapping, NamedTuple
from urllib.parse import unquote

MASK = "***"
NONE = "none"  # in place of a secret, this removes the one that the host holds
NAME = r"\w*(?:TOKEN|KEY|SECRET|PASS|CREDENTIALS)\w*"  # of a variable. In running text only capitals count
REFERENCE = r"\$\{env:([A-Za-z_]\w*)\}"  # to a variable of the controller's, in a setting
PREFIX = "GPUBOX_SECRET_"  # with it before their names, a run's processes and its engine have those variables
SHORTEST = 6  # a shorter secret is masked only as a whole word
SHORTEST_TOKEN = 16  # a shorter user name with no password may be a person's, and stand in their paths
# Over HTTP a lone user name is a token. Over SSH it is only a name.
LOGIN = r"""(?i)(\bhttps?://|\b[a-z][a-z0-9+]*://(?=[^/\s:@]*:))([^/\s"]+)@"""
PARAMETER = r"""(?i)([?&])([\w-]*(?:token|key|secret|password|sig|signature|auth|credential))=([^&\s"']+)"""
ASSIGNMENT = rf"""(?<![\w$/.-])({NAME})(=|: )(?!["']?\$)("(?:\\.|[^"\\\n])*"|'[^'\n]*'|[^\s"']+)"""
KEY_FLAG = r"""((?:--(?:api|auth|access|hf)[-_](?:key|token))[= ]+|\bapi_key['"]?[:=] ?\[?['"])(?!"?\$|KEY\b)[^\s'"]+"""


def reference(name: str) -> str:
    return f"${{env:{name}}}"


def referenced_secrets(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that hold the secrets to which the settings refer."""
    return {name: value for name, value in environment.items() if name.startswith(PREFIX) and value}


def fill_references(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """The text with the secrets in place of its references."""
    return re.sub(REFERENCE, lambda found: environment.get(PREFIX + found[1], found[0]), text)


def as_references(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """The text with each of those secrets as the settings have it."""
    secrets = {value: reference(name[len(PREFIX) :]) for name, value in referenced_secrets(environment).items()}
    if not secrets:
        return text
    longest_first = sorted(secrets, key=len, reverse=True)
    patterns = [re.escape(each) if len(each) >= SHORTEST else rf"\b{re.escape(each)}\b" for each in longest_first]
    return re.sub("|".join(patterns), lambda found: secrets[found[0]], text)


def redact(text: str) -> str:
    text = as_references(text)
    text = re.sub(LOGIN, rf"\1{MASK}@", text)
    text = re.sub(PARAMETER, rf"\1\2={MASK}", text)
    text = re.sub(ASSIGNMENT, lambda at: f"{at[1]}: '{MASK}'" if at[2] == ": " else f"{at[1]}={MASK}", text)
    return re.sub(KEY_FLAG, rf"\1{MASK}", text)


def public_url(url: str) -> str:
    """The URL without its login and its tokens."""
    url = as_references(url)
    bare, removed = re.subn(PARAMETER, r"\1", re.sub(LOGIN, r"\1", url))
    return re.sub(r"(?<=[?&])&+", "", bare).rstrip("?&") if removed else bare


class Login(NamedTuple):
    url: str  # without the user and the password
    user: str
    password: str


def split_login(url: str) -> Login:
    found = re.match(r"(?i)(https?://)([^/\s]+)@(.*)", url)
    if not found:
        return Login(url, "", "")
    scheme, login, rest = found.groups()
    user, _, password = login.partition(":")
    return Login(scheme + rest, unquote(user), unquote(password))


def is_named_secret(name: str, value: object) -> bool:
    """Whether a variable's name says that it holds one. A reference to a secret is none."""
    return bool(
        value and value != NONE and re.fullmatch(NAME, name.upper()) and not re.fullmatch(REFERENCE, str(value))
    )


def is_removal(name: str, value: str) -> bool:
    return value == NONE and bool(re.fullmatch(NAME, name.upper()))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable holds one."""
    return is_named_secret(name, value) or public_url(value) != value


def secrets_in(name: str, value: str) -> list[str]:
    """The secret words themselves, for where a program repeats one on its own."""
    if re.fullmatch(NAME, name):
        return [value]
    logins = [found.partition(":") for _, found in re.findall(LOGIN, value)]
    words = [password or user for user, _, password in logins if password or len(user) >= SHORTEST_TOKEN]
    return [*words, *(found[2] for found in re.findall(PARAMETER, value))]


def redact_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if is_secret(name, value) else value for name, value in environment.items()}
