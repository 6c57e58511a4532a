"""Rendering the files that go onto a host."""

import functools
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpubox.onhost.server import logs
from gpubox.onhost.system import units

SHARED = Path(__file__).parent.with_name("templates")
COMPILING = threading.Lock()
BACKGROUND = ThreadPoolExecutor(max_workers=1)


def as_glob(path: str) -> str:
    """Spell a path for logrotate, which cannot quote. A wildcard stands for each of its special characters."""
    return '"' + re.sub(r"""[][{}*"'\\#]""", "?", path) + '"'


def unit_template(names: Iterable[str], folders: Sequence[Path] = ()) -> Path:
    """Return the first NAME.service.j2 in these folders or in templates/, or else the general one."""
    paths = (folder / f"{name}.service.j2" for name in names for folder in (*folders, SHARED))
    return next(filter(Path.is_file, paths), SHARED / "service.j2")


def prepare(paths: Iterable[Path]) -> None:
    """Compile these templates in the background. An error in one is raised when it is used."""
    for path in paths:
        BACKGROUND.submit(template, path)


def template(path: Path) -> Callable[..., str]:
    with COMPILING:  # or every host's thread would compile it for itself
        return compiled(path)


@functools.cache
def compiled(path: Path) -> Callable[..., str]:
    import jinja2  # heavy, and so left to `prepare`

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True)
    environment.filters.update(literal=units.literal, command_line=units.command_line, as_glob=as_glob)
    environment.globals.update(assignment=units.assignment, start_line=logs.START, release_variable=units.RELEASE)
    return environment.from_string(path.read_text("utf-8-sig")).render
