"""HTTP proxies: the one that a job is told to use, and those that the host's own programs know.

A job never takes one of the host's by itself, since a dead one would stop every download.
"""

from __future__ import annotations

import glob
import os
import re

from ..runtime import files

PLACES = """/etc/environment /etc/apt/apt.conf /etc/apt/apt.conf.d/* ~/.curlrc ~/.config/curlrc ~/.wgetrc /etc/wgetrc
~/.gitconfig /etc/gitconfig ~/.config/pip/pip.conf ~/.pip/pip.conf /etc/pip.conf /etc/profile.d/*.sh /etc/profile
/etc/bash.bashrc ~/.profile ~/.bashrc""".split()
SETTING = r"""(?im)^(?![ \t]*(?:#|//|;))(?:.*?(?<!no_)(?<!no)proxy|[ \t]*-x)[ \t=:]+["']?"""
ADDRESS = r"""(https?://[^\s"';$]+|[\w.@:\[\]-]+:\d+)/?(?=[\s"';]|$)"""


def through(proxy: str) -> dict[str, str]:
    """Return the variables that send programs through this proxy, if there is one."""
    return {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1"} if proxy else {}


def addresses_in(text: str) -> list[str]:
    found = re.findall(SETTING + ADDRESS, text)
    return [(address if "://" in address else f"http://{address}").rstrip("/") for address in found]


def known() -> dict[str, str]:
    """Return the URL of each proxy in the host's configuration, with the first place that names it."""
    paths = [path for place in PLACES for path in sorted(glob.glob(os.path.expanduser(place)))]
    texts = {path: files.read(path) for path in paths}
    texts["the login's environment"] = "".join(f"{name}={value}\n" for name, value in os.environ.items())
    places: dict[str, str] = {}
    for place, text in texts.items():
        for address in addresses_in(text):
            places.setdefault(address, place)
    return places
