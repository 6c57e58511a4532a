"""Secrets that people put into URLs and variables: telling them, leaving them out, and masking them."""

from __future__ import annotations

import re
from urllib.parse import unquote

MASK = "***"
NAME = r"\w*(?:TOKEN|SECRET|PASSWORD|PASSWD|_PASS|KEY|CREDENTIALS)"
SHORTEST_TOKEN = 16  # a shorter user name with no password may be a person's, and stand in their paths
# Over HTTP a lone user name is a token. Over SSH it is only a name.
LOGIN = r"""(?i)(\bhttps?://|\b[a-z][a-z0-9+]*://(?=[^/\s:@]*:))([^/\s"]+)@"""
PARAMETER = r"""(?i)([?&])([\w-]*(?:token|key|secret|password|sig|signature|auth|credential))=([^&\s"']+)"""
ASSIGNMENT = rf"""(?<![\w$/.-])({NAME})(=|: )(?!["']?\$)("(?:\\.|[^"\\\n])*"|'[^'\n]*'|[^\s"']+)"""
KEY_FLAG = r"""((?:--(?:api|auth|access|hf)[-_](?:key|token))[= ]+|\bapi_key['"]?[:=] ?\[?['"])(?!"?\$|KEY\b)[^\s'"]+"""


def masked(text: str) -> str:
    text = re.sub(LOGIN, rf"\1{MASK}@", text)
    text = re.sub(PARAMETER, rf"\1\2={MASK}", text)
    text = re.sub(ASSIGNMENT, lambda at: f"{at[1]}: '{MASK}'" if at[2] == ": " else f"{at[1]}={MASK}", text)
    return re.sub(KEY_FLAG, rf"\1{MASK}", text)


def public(url: str) -> str:
    """The URL without its login and its tokens."""
    bare, removed = re.subn(PARAMETER, r"\1", re.sub(LOGIN, r"\1", url))
    return re.sub(r"(?<=[?&])&+", "", bare).rstrip("?&") if removed else bare


def login(url: str) -> tuple[str, str, str]:
    """The URL without its login; and the user and the password, if it has them."""
    found = re.match(r"(?i)(https?://)([^/\s]+)@(.*)", url)
    user, _, password = found[2].partition(":") if found else ("", "", "")
    return found[1] + found[3] if found else url, unquote(user), unquote(password)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable or a setting holds one."""
    return bool(value) and (bool(re.fullmatch(NAME, name)) or public(value) != value)


def secrets_in(name: str, value: str) -> list[str]:
    """The secret words themselves, for where a program repeats one on its own."""
    if re.fullmatch(NAME, name):
        return [value]
    logins = [found.partition(":") for _, found in re.findall(LOGIN, value)]
    words = [password or user for user, _, password in logins if password or len(user) >= SHORTEST_TOKEN]
    return [*words, *(found[2] for found in re.findall(PARAMETER, value))]
