"""Reading YAML as people save it. Every scalar stays text, so that a setting's own type decides what it means."""

import re
from pathlib import Path
from typing import Any

import yaml

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.settings.secrets import SECRET_SECTION

LIMIT = 1_000_000
DEPTH = 20
BOM = "\ufeff"
LOOKALIKES = {
    "\t": "a tab; indent with spaces",
    "：": "a full-width colon (：); type : and a space",
    "，": "a full-width comma (，); type ,",
    "\u3000": "a full-width space; type a plain one",
    "\xa0": "a no-break space; type a plain one",
    **dict.fromkeys("“”‘’", "a curly quote; type a straight one"),
}


class Key(str):
    """A key that remembers where it was written."""

    origin = ""
    folder = Path()  # where a relative path in its value starts


def plain(data: Any) -> Any:
    """Return the data with keys that no longer know their origin."""
    return {str(key): plain(value) for key, value in data.items()} if isinstance(data, dict) else data


class NotOfRecipe(Failure):
    """A setting, a step or a model that the recipe does not have, and that another recipe may."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code=USAGE)


def usage_error(where: str, reason: str) -> Failure:
    return Failure(f"{where}: {reason}", code=USAGE)


def text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LIMIT + 1)
        if len(data) > LIMIT:
            raise usage_error(str(path), "is over the limit of 1 MB")
        return data.decode()
    except UnicodeDecodeError:
        raise usage_error(str(path), "is not UTF-8 text (GBK or UTF-16, perhaps); save it as UTF-8") from None
    except OSError as error:
        raise usage_error(str(path), f"cannot be read: {error.strerror}") from None


def parse(source: str, name: str, numbered: bool = False) -> Any:
    """Parse YAML to plain data. An error gives `name`, and with `numbered` the line's number."""
    reader = Reader(name, numbered)
    try:
        node = yaml.compose(source, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        for number, written in enumerate(source.splitlines()[: line + 1]):  # the parser often fails a line late
            for character, advice in LOOKALIKES.items():
                if character in written.partition("#")[0]:
                    raise usage_error(reader.where(number), f"has {advice}") from None
        raise usage_error(reader.where(line), f"is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise usage_error(name, f"is not valid YAML: {str(error).splitlines()[0]}") from None
    return reader.value(node, 0) if node else None


class Reader:
    def __init__(self, name: str, numbered: bool) -> None:
        self.name = name
        self.numbered = numbered
        self.size = 0

    def where(self, line: int) -> str:
        return f"{self.name}:{line + 1}" if self.numbered else self.name

    def value(self, node: yaml.Node, depth: int, secret: bool = False) -> Any:
        """Convert a node. A `secret` value may be any text at all, and is not repeated in an error."""
        self.size += len(node.value) + 2 if isinstance(node, yaml.ScalarNode) else 4
        if self.size > LIMIT or depth > DEPTH:
            raise usage_error(self.name, f"expands past the limit of 1 MB or {DEPTH} levels; look at its aliases")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth + 1, secret)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1, secret) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        typo = re.search(r"^[“”‘’\u3000\xa0]|[\u3000\xa0]$|(?<=[!-~])[：，]|(?<=:)[\u3000\xa0]", node.value)
        if typo and not (node.style or secret):
            raise usage_error(self.where(node.start_mark.line), f"{node.value!r} has {LOOKALIKES[typo[0]]}")
        return None if node.tag.endswith(":null") else node.value

    def mapping(self, node: yaml.MappingNode, depth: int, secret: bool) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            where = self.where(key_node.start_mark.line)
            name = self.value(key_node, depth, secret)
            value = self.value(value_node, depth, secret or name == SECRET_SECTION)
            if key_node.tag.endswith(":merge"):
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise usage_error(where, "<< takes a mapping, or a list of them")
                    merged = {**other, **merged}
            elif not isinstance(name, str):
                raise usage_error(where, "a key must be plain text")
            elif name in own:
                raise usage_error(where, f"the key {name} is repeated")
            else:
                key = Key(name)
                key.origin = where
                key.folder = Path(self.name).parent if self.numbered else Path()
                own[key] = value
        return {**{key: value for key, value in merged.items() if key not in own}, **own}
