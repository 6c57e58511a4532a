"""Secrets in URLs, variables and commands: recognising them, and redacting them. The controller uses this too."""

from __future__ import annotations

import os
import re
from typing import Mapping, NamedTuple
from urllib.parse import unquote

MASK = "***"
NONE = "none"  # in place of a secret, this removes the one that the host holds
# The name of a secret variable. In running text only capitals count.
NAME = r"\w*(?:(?<!TIK)TOKEN(?!IZER)|KEY|SECRET|PASS|CREDENTIALS)\w*"
SWITCH = r"(?i:on|off|true|false)"  # such a value is no secret, whatever the variable's name
REFERENCE = r"\$\{env:([A-Za-z_]\w*)\}"  # to a variable of the controller's, in a setting
PREFIX = "GPUBOX_SECRET_"  # jobs and the engine get the secret ${env:NAME} as the variable GPUBOX_SECRET_NAME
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
    """Return the variables that hold the secrets to which the settings refer."""
    return {name: value for name, value in environment.items() if name.startswith(PREFIX) and value}


def fill_references(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """Put the secrets in place of the text's references."""
    return re.sub(REFERENCE, lambda found: environment.get(PREFIX + found[1], found[0]), text)


def as_references(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """Put references in place of the secrets to which the settings refer."""
    references = {value: reference(name[len(PREFIX) :]) for name, value in referenced_secrets(environment).items()}
    if not references:
        return text
    patterns = []
    for secret in sorted(references, key=len, reverse=True):
        patterns.append(re.escape(secret) if len(secret) >= SHORTEST else rf"\b{re.escape(secret)}\b")
    return re.sub("|".join(patterns), lambda found: references[found[0]], text)


def redact(text: str) -> str:
    """Hide what looks like a secret: in a URL, after a variable's name, or after a flag."""

    def assignment(found: re.Match[str]) -> str:
        name, separator, value = found.groups()
        if re.fullmatch(SWITCH, value.strip("'\"")):
            return found[0]
        return f"{name}: '{MASK}'" if separator == ": " else f"{name}={MASK}"  # the first is YAML

    text = as_references(text)
    text = re.sub(LOGIN, rf"\1{MASK}@", text)
    text = re.sub(PARAMETER, rf"\1\2={MASK}", text)
    text = re.sub(ASSIGNMENT, assignment, text)
    return re.sub(KEY_FLAG, rf"\1{MASK}", text)


def redact_output(text: str, command: str) -> str:
    """Hide what may be the command's token: a longer word of a URL's path or query, or any that has a digit."""
    long_word = r"[\w-]{8,}"
    in_urls = re.findall(long_word, " ".join(re.findall(r"://[^/\s]*(\S*)", command)))
    with_digits = [word for word in re.findall(long_word, command) if re.search(r"\d", word)]
    for word in (*in_urls, *with_digits):
        text = text.replace(word, MASK)
    return text


def public_url(url: str) -> str:
    """Return the URL without its login and its tokens."""
    url = re.sub(LOGIN, r"\1", as_references(url))
    url, tokens_removed = re.subn(PARAMETER, r"\1", url)
    return re.sub(r"(?<=[?&])&+", "", url).rstrip("?&") if tokens_removed else url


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
    """Whether a variable's name says that it holds a secret. A switch, or a reference to a secret, is none."""
    if not value or value == NONE or re.fullmatch(f"{SWITCH}|{REFERENCE}", str(value)):
        return False
    return bool(re.fullmatch(NAME, name.upper()))


def is_removal(name: str, value: str) -> bool:
    """Whether this setting removes a secret variable from the host."""
    return value == NONE and bool(re.fullmatch(NAME, name.upper()))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable holds a secret, by its name or in a URL."""
    return is_named_secret(name, value) or public_url(value) != value


def secrets_in(name: str, value: str) -> list[str]:
    """Return the secret words in a variable, to hide them where a program repeats one on its own."""
    if re.fullmatch(NAME, name):
        return [value]
    words = []
    for _, login in re.findall(LOGIN, value):
        user, _, password = login.partition(":")
        if password or len(user) >= SHORTEST_TOKEN:
            words.append(password or user)
    return [*words, *(token for _, _, token in re.findall(PARAMETER, value))]


def redact_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if is_secret(name, value) else value for name, value in environment.items()}
