"""Running an environment's pip over a bad network, with the host's own indexes."""

from __future__ import annotations

import ast
import os
import re

from ..net import relay
from ..net.web import AttemptFailed, Client, NetworkOptions, Retry, Source, stall_seconds
from ..runtime import commands, redaction
from ..runtime.errors import Failure
from ..runtime.meter import meter

TRANSIENT_ERRORS = (
    r"ConnectionError|ProtocolError|timed out|Retrying|IncompleteRead|HTTP error 5|DO NOT MATCH THE HASHES|is invalid"
)
INDEX_SETTINGS = """index_url extra_index_url find_links no_index trusted_host proxy cert client_cert keyring_provider
cache_dir no_cache_dir""".split()
ASK_INDEX = """from pip._internal.commands import create_command
print(create_command("install").parse_args([])[0].index_url)"""


def usual_index(python: str) -> str:
    """Return the index that this Python's pip would use, by its configuration or else by default."""
    return commands.check_output(python, "-c", ASK_INDEX)


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def host_settings(python: str) -> dict[str, str]:
    """Return, as variables, the parts of the host's pip.conf that say how to reach an index.

    The rest, such as `user` or `target`, would install into the wrong place.
    """
    shown = commands.run("env", "PIP_USER=0", python, "-m", "pip", "config", "list")  # or it lists only one file
    listed = re.findall(r"(?m)^(global|install)\.([\w-]+)=(.*)", shown.text)
    kept = {
        f"PIP_{normal(name).upper()}": " ".join(ast.literal_eval(value).split("\n")).strip()
        for _, name, value in sorted(listed)
        if normal(name) in INDEX_SETTINGS
    }
    return {**kept, "PIP_CONFIG_FILE": os.devnull}


def by_relay(python: str, settings: dict[str, str]) -> dict[str, str]:
    """Change pip's settings so that it asks the relay for everything, and its own cache for nothing."""
    usual = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"
    settings = {"PIP_INDEX_URL": commands.check_output(python, "-c", usual), **settings}
    changed = {name: relay.relayed(value) for name, value in settings.items()}
    servers = re.findall(r"http://(?:[^/\s@]+@)?([\w.-]+)", " ".join(changed.values()))
    return {**changed, "PIP_PROXY": relay.address(), "PIP_TRUSTED_HOST": " ".join(servers), "PIP_NO_CACHE_DIR": "1"}


class Pip:
    def __init__(self, python: str, network: NetworkOptions) -> None:
        self.python = python
        self.settings = host_settings(python)
        self.network = network

    def run(self, what: str, source: str, fix: str, indexes: dict[str, str], *args: str) -> None:
        """Run pip until it succeeds or stops making progress. `indexes` are variables, since a URL may hold a token."""
        environment = {**self.settings, **indexes}
        if relay.address():
            environment = by_relay(self.python, environment)
        retry = Retry(Client(self.network), [Source(source)], what, fix)
        begun = set()

        def on_line(line: str) -> None:
            print(redaction.redact(line))
            if line.lstrip().startswith("Downloading") and line not in begun:
                begun.add(line)
                retry.progressed()

        def attempt(_: Source) -> None:
            relay.require_open()
            timeout = relay.RESPONSE_TIMEOUT_SECONDS if relay.address() else stall_seconds(self.network, retry.waited)
            limits = ["--no-input", "--disable-pip-version-check", "--retries=2", f"--timeout={timeout:.0f}"]
            result = commands.stream([self.python, "-m", "pip", *limits, *args], on_line, environment=environment)
            if not result.code:
                return
            if error := re.search(rf".*({TRANSIENT_ERRORS}).*", result.text):
                raise AttemptFailed(error[0][:300], answered=True)
            raise Failure(f"pip could not get {what}", fix, result.lines)

        meter.progress(f"installing {what}")
        retry.run(attempt)
