"""${env:NAME} in a setting: a secret that is taken from the environment, and is neither shown nor saved."""

import os
import re
from typing import Any

from gpubox.onhost.runtime import redaction
from gpubox.settings.common import Invalid

# These reach the engine as references, and only systemd puts the secrets in.
FOR_THE_ENGINE = ("serve.extra_args", "serve.unchecked_args", "serve.environment")
IN_THE_UNIT = r"instance|serve\..*|.*\.dir|model\.(repo|file|quant|path|mmproj)"
IN_APTS_LISTS = ("network.apt_mirror", "cuda.repository")


def names_in(text: str) -> list[str]:
    return re.findall(redaction.REFERENCE, text)


def register(key: str, text: str) -> None:
    """Check the variables that the text refers to, and have their values masked from now on."""
    if "${env:" in re.sub(redaction.REFERENCE, "", text):
        raise Invalid(key, "expected ${env:NAME}, with a name of letters, digits and _")
    for name in names_in(text):
        value = os.environ.get(name, "")
        if not value:
            raise Invalid(key, f"it refers to the variable {name}, which is unset or empty")
        if not value.isprintable():
            raise Invalid(key, f"the variable {name} has a line break or another control character")
        os.environ[redaction.PREFIX + name] = value


def with_secrets(data: Any, key: str = "") -> Any:
    """Return the settings with their secrets in place of the references."""
    if isinstance(data, dict):
        return {name: with_secrets(value, f"{key}.{name}".lstrip(".")) for name, value in data.items()}
    if isinstance(data, list):
        return [with_secrets(value, key) for value in data]
    if not isinstance(data, str):
        return data
    register(key, data)
    if key.startswith(FOR_THE_ENGINE):
        return data
    if names_in(data) and re.fullmatch(IN_THE_UNIT, key):
        raise Invalid(key, "anybody on the host can read this in the engine's unit, so it cannot hold a secret")
    without_login = redaction.split_login(redaction.fill_references(data)).url
    if key in IN_APTS_LISTS and redaction.as_references(without_login) != without_login:
        raise Invalid(key, "anybody on the host can read apt's lists, so only this URL's login can be a secret")
    return redaction.fill_references(data)
