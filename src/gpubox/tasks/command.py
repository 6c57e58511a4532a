"""Making a task of a function: the common flags, every flag's help, and failures as exit codes."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from gpubox.onhost.runtime.errors import FAILED

HELP = {  # by the flag, or by the task and the flag
    "host": "An inventory name or group, all, an ssh_config alias, [user@]address[:port], local, or a comma list. "
    "Default: GPUBOX_HOST.",
    "instance": "Which of the box's servers, if it has several.",
    "inventory": "An inventory file. Repeatable; later ones win. Default: GPUBOX_INVENTORY, or inventories/hosts.yml.",
    "recipe": "An installed recipe's name, or a FILE.py. Default: the inventory's, or the host's, or ninfer.",
    "model": "OWNER/NAME, OWNER/NAME:QUANT, a link, or a path on the host. GGUF means llama.cpp, and safetensors vLLM.",
    "chat model": "Which model to ask, if several chat: its id, as `status` shows it.",
    "set": "Override a setting: key.path=value, the value being YAML. Repeatable.",
    "unset": "Take a setting back to its default, on a host that remembers it. Repeatable.",
    "json": "Write one JSON document to stdout, and nothing else there.",
    "forks": "How many hosts to work on at once. Default: 10.",
    "batch": "Change this many hosts at a time, and stop after the first batch that fails.",
    "only": "Run only these steps (a comma list).",
    "from_": "Start at this step.",
    "dry_run": "Say what would change, and change nothing.",
    "force": "Distrust earlier checks, and overrule a hand edit or a rollback. Verified downloads are kept.",
    "serial": "Wait for the model before building, instead of downloading it meanwhile.",
    "reboot": "Reboot the host if the driver needs it, wait, and go on.",
    "skip_check": "Overrule the check of this name, as shown in [brackets]. Repeatable.",
    "via": "peers: one host downloads and builds for all. controller: download the model, tarballs and source here, "
    "and send them over SSH. controller-only: send everything, apt's and pip's packages too.",
    "offline": "As --via controller-only, but from this machine's cache alone.",
    "fit via": "controller: read the model's header from here, not from the host.",
    "check": "Print only a line for each problem, and exit 1 if there is any.",
    "alert": "With --check, also send a test message by the host's alerts.command.",
    "follow": "Keep printing new lines until Ctrl-C.",
    "step": "Show this step's latest job, not the server's log.",
    "lines": "How many of the last lines to show. Default: 50.",
    "log": "Read this file or folder, or - for standard input, instead of a host.",
    "command": "Print the bare command line with its environment, for a shell.",
    "purge": "Also remove the model, the source and the releases, as far as gpubox made them, after listing them.",
    "cache": "Prune this machine's cache instead, of what no entry of the inventory needs.",
    "yes": "Do not ask first.",
    "runs": "How many answers to time for each client. Default: 3.",
    "clients": "How many requests to send at once. Default: 1 for bench, and the server's slots for tune.",
    "minutes": "The longest that the server may be out of service. Default: 10, or more for a slow start.",
    "lossy": "Also try a smaller cache type, which may cost some quality.",
    "save": "Write the settings into the inventory, once the host runs them.",
    "prompt_tokens": "How long a prompt to send, by the engine's count. Default: 1024.",
    "output_tokens": "How long an answer to ask for. Default: 256.",
    "gpus": "With no host: how many cards, and the GiB of each, as 2x16.",
    "add": "Serve --model beside the box's other models, at the same address and with the same keys.",
    "text": "What to ask. It needs no flag before it. Default: standard input, or a conversation.",
    "keys add": "Make a key for each name of this comma list, and print it. It cannot be shown again.",
    "revoke": "Stop this person's key from working.",
    "ca": "Print the box's certificate authority, for clients to trust.",
    "since": "Count only the requests of this last period, such as 30m, 12h, 7d or 4w.",
    "fetch to": "Also put the model's files, under their own names, in this folder.",
    "rollback to": "The release's id, or its start, as `releases` lists them.",
}
COMMON: dict[str, object] = {
    "host": None,
    "instance": "",
    "inventory": None,
    "recipe": "",
    "model": "",
    "set": None,
    "unset": None,
    "json": False,
    "forks": "",
}
REPEATABLE = ["host", "inventory", "set", "unset", "skip_check"]


class Described(Task[Any]):
    # A task that writes its help only when Invoke asks for it.
    describe: Callable[[], str] | None = None

    @property
    def __doc__(self) -> str | None:
        return self.describe() if self.describe else self.body.__doc__

    @__doc__.setter
    def __doc__(self, text: str | None) -> None:
        """Ignore the copy of the body's docstring that Invoke sets."""


def command(function: Callable[..., None], name: str = "", without: tuple[str, ...] = ()) -> Described:
    """Make a task of a function that takes a Request and its own flags.

    Numbers arrive as text, since Invoke would crash on a bad one.
    """
    name = name or function.__name__
    own = {key: parameter.default for key, parameter in list(inspect.signature(function).parameters.items())[1:]}
    flags = {key: default for key, default in {**COMMON, **own}.items() if key not in without}

    @functools.wraps(function)
    def body(context: Context, **given: Any) -> None:
        sys.dont_write_bytecode = False  # Invoke turns caching off, which would cost every run its compile time
        from gpubox.tasks.request import Request

        common = {key: given.pop(key, default) for key, default in COMMON.items()}
        request = Request(**common, dry=context.config.run.dry)
        with quiet_when_closed():
            code = request.serve(lambda: function(request, **given))
        if code:
            raise Exit(code=code)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter("context", kind),
        *(inspect.Parameter(key, kind, default=value) for key, value in flags.items()),
    ]
    body.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return Described(
        body,
        name,
        help={key: HELP.get(f"{name} {key}") or HELP[key] for key in flags},
        iterable=REPEATABLE,
        auto_shortflags=False,
    )


def tasks_of(module: ModuleType) -> list[Task[Any]]:
    return [value for value in vars(module).values() if isinstance(value, Task)]


def split(values: list[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


@contextlib.contextmanager
def quiet_when_closed() -> Iterator[None]:
    """End without a traceback if the reader of the output has left, as `head` does."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # or Python complains as it flushes them on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(FAILED)
