"""Rendering the files that go onto a host."""

import functools
import re
import threading
from collections.abc import Callable
from importlib import resources

from gpubox.onhost.serving import logs
from gpubox.onhost.system import units

COMPILING = threading.Lock()


def as_glob(path: str) -> str:
    """logrotate cannot quote braces, so each character that means something to it is matched by a wildcard."""
    return '"' + re.sub(r"""[][{}*"'\\#]""", "?", path) + '"'


def template(name: str) -> Callable[..., str]:
    with COMPILING:  # or every host's thread would compile it for itself
        return compiled(name)


@functools.cache
def compiled(name: str) -> Callable[..., str]:
    import jinja2

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True)
    environment.filters.update(literal=units.literal, command_line=units.command_line, as_glob=as_glob)
    environment.globals.update(assignment=units.assignment, start_line=logs.START, release_variable=units.RELEASE)
    return environment.from_string((resources.files("gpubox") / "templates" / name).read_text("utf-8")).render
