"""Finding a recipe: by its entry point, or by the path of its file. None is imported before it is named."""

import contextlib
import functools
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from types import ModuleType

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.runtime.files import digest
from gpubox.recipe import Recipe
from gpubox.settings.common import Instance
from gpubox.settings.inventory import Named
from gpubox.settings.validation import fields, nearest, validate_value

GROUP = "gpubox.recipes"
DEFAULT = "ninfer"
# The two that --model may mean.
GGUF_RECIPE = "llama-cpp"
SAFETENSORS_RECIPE = "vllm"


@contextlib.contextmanager
def errors_of(what: str) -> Iterator[None]:
    """Report an error in somebody's recipe as bad input, by the last of their lines that ran."""
    try:
        yield
    except Failure:
        raise
    except SyntaxError as error:
        raise Failure(f"{error.filename or what}:{error.lineno or 1}: {error.msg}", code=USAGE) from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        in_recipe = [frame for frame in frames if frame.filename == what]
        where = f"{what}:{in_recipe[-1].lineno}" if in_recipe else what
        raise Failure(f"{where}: {type(error).__name__}: {error}", code=USAGE) from None


@functools.cache
def from_file(path: Path) -> type[Recipe]:
    """Load the one recipe that the file defines."""
    name = f"gpubox_recipe_{digest(str(path))}"
    module = ModuleType(name)
    sys.modules[name] = module
    module.__file__ = str(path)
    with errors_of(str(path)):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        classes = {value for value in vars(module).values() if isinstance(value, type) and value.__module__ == name}
        recipes = [kind for kind in classes if issubclass(kind, Recipe)]
        if len(recipes) != 1:
            found = " and ".join(sorted(kind.__name__ for kind in recipes)) or "none"
            raise Failure(f"{path} must define one subclass of Recipe, and defines {found}", code=USAGE)
        fields(recipes[0])
    return recipes[0]


def named(name: str, kind: type[Recipe]) -> Named[Recipe]:
    """Check the recipe's name, which is that of its default instance too."""
    return Named(validate_value(name, Instance, inspect.getfile(kind), "the recipe's name"), kind)


class Recipes(Mapping[str, type[Recipe]]):
    """The installed recipes by name, the default first."""

    @functools.cached_property
    def installed(self) -> dict[str, metadata.EntryPoint]:
        found = {entry_point.name: entry_point for entry_point in metadata.entry_points(group=GROUP)}
        return {name: found[name] for name in sorted(found, key=lambda name: (name != DEFAULT, name))}

    def __getitem__(self, name: str) -> type[Recipe]:
        entry_point = self.installed[name]
        with errors_of(f"the recipe {name} ({entry_point.value})"):
            kind = entry_point.load()
            if not (isinstance(kind, type) and issubclass(kind, Recipe)):
                raise TypeError("it is not a subclass of Recipe")
        return kind

    def __contains__(self, name: object) -> bool:
        return name in self.installed

    def __iter__(self) -> Iterator[str]:
        return iter(self.installed)

    def __len__(self) -> int:
        return len(self.installed)

    def working(self) -> dict[str, type[Recipe]]:
        """Return the recipes that load. One that does not says why when it is named."""
        loaded = {}
        for name in self:
            with contextlib.suppress(Failure):
                loaded[name] = self[name]
        return loaded

    def find(self, written: str, where: str) -> Named[Recipe]:
        """Return the recipe that `recipe: WRITTEN` means. `where` is for the error."""
        if written.endswith(".py"):
            path = Path(written)
            if not path.is_file():
                raise Failure(f"{where}: there is no recipe file {path}", code=USAGE)
            kind = from_file(path)
            return named(kind.name or re.sub(r"[^a-z0-9]+", "-", path.stem.lower()), kind)
        if written not in self:
            raise Failure(f"{where}: unknown recipe {written}; {nearest(written, [*self, 'FILE.py'])}", code=USAGE)
        kind = self[written]
        return named(kind.name or written, kind)


RECIPES = Recipes()
