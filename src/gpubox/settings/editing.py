"""Changing values in a YAML text. Only the characters of those values change, so comments and layout stay."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from gpubox.settings.document import BOM
from gpubox.settings.positions import Alias, Positions, child, end_of, is_mapping, nodes_in, start_of

Changes = dict[str, Any]  # nested values. None takes a key out
Pair = tuple[yaml.Node, yaml.Node]
WIDTH = 1 << 30  # so that no line is wrapped


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Dumper(yaml.SafeDumper):
    """Writes each list on one line."""


Dumper.add_representer(list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def edited(text: str, changes: Changes) -> str:
    body = text.removeprefix(BOM)
    editor = Editor(body)
    editor.change_document(changes)
    pieces = [BOM] if text.startswith(BOM) else []
    position = 0
    for edit in sorted(editor.edits, key=lambda edit: (edit.start, edit.end)):
        pieces += [body[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, body[position:]])


def inline(value: Any) -> str:
    """Return a value, or a node of the document, as one line of YAML."""
    if isinstance(value, Alias):
        return f"*{value.name}"
    if isinstance(value, yaml.MappingNode | dict):
        pairs = value.items() if isinstance(value, dict) else value.value
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in pairs) + "}"
    if isinstance(value, yaml.SequenceNode):
        return "[" + ", ".join(map(inline, value.value)) + "]"
    if value == "<<" or (isinstance(value, yaml.Node) and value.tag.endswith(":merge")):
        return "<<"
    if isinstance(value, yaml.ScalarNode) and value.tag.endswith(":null"):
        return "null"
    node = value if isinstance(value, yaml.Node) else Dumper(None).represent_data(value)  # type: ignore[arg-type]
    in_list = yaml.SequenceNode("tag:yaml.org,2002:seq", [node], flow_style=True)
    return without_brackets(yaml.serialize(in_list, width=WIDTH, allow_unicode=True).strip())


def without_brackets(collection: str) -> str:
    return collection[1:-1]


def without_nulls(changes: Changes) -> Changes:
    kept = {name: value for name, value in changes.items() if value is not None}
    return {name: without_nulls(value) if isinstance(value, dict) else value for name, value in kept.items()}


class Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.positions = Positions(text)
        self.edits: list[Edit] = []
        self.newline = next(iter(re.findall(r"\r\n?|\n", text)), "\n")
        first_indent = re.search(r"[\r\n]( +)[^\s#-]", text)
        self.indent = len(first_indent[1]) if first_indent else 2

    def change_document(self, changes: Changes) -> None:
        if isinstance(self.positions.root, yaml.MappingNode):
            self.change_mapping(self.positions.root, changes)
            return
        lines = self.block(changes, column=0) + self.newline
        if self.text[-1:] in ("", "\r", "\n"):
            lines = lines.removeprefix(self.newline)
        self.insert(len(self.text), lines)

    def change_mapping(self, mapping: yaml.MappingNode, changes: Changes) -> None:
        own: dict[str, Pair] = {key.value: (key, value) for key, value in mapping.value}
        added: Changes = {}
        removed: list[Pair] = []
        for name, change in changes.items():
            inherited = child(mapping, name, own=False)
            if name in own and change is None and not inherited:
                removed.append(own[name])
            elif name in own:
                self.change_value(mapping, own[name], change)
            elif inherited or change is not None:
                added[name] = self.overlaid(inherited, change)
        for pair in removed:
            self.remove(mapping, pair, removed)
        if added:
            self.append(mapping, added, has_keys=len(removed) < len(mapping.value))

    def change_value(self, mapping: yaml.MappingNode, pair: Pair, change: Any) -> None:
        key, value = pair
        is_empty = start_of(value) == end_of(value)
        if isinstance(change, dict) and isinstance(value, yaml.MappingNode):
            if self.positions.aliases_of(value):
                self.put_under_merge(pair, change)
            else:
                self.change_mapping(value, change)
        elif isinstance(change, dict) and is_empty and not mapping.flow_style:
            self.insert(self.line_end(end_of(key)), self.block(change, key.start_mark.column + self.indent))
        elif is_empty or value.start_mark.line != key.start_mark.line:
            self.replace(pair, end_of(key), end_of(value), f": {inline(self.overlaid(value, change))}")
        else:
            self.replace(pair, start_of(value), end_of(value), inline(self.overlaid(value, change)))

    def overlaid(self, node: yaml.Node | None, change: Any) -> Any:
        """Return the node's value with the change, leaving the node as it is for its other aliases.

        YAML's merge key is shallow, so lower levels are copied.
        """
        if not isinstance(change, dict):
            return change
        if not (node and is_mapping(node)):
            return without_nulls(change)
        name = self.positions.name_of(node)
        base = {"<<": Alias(name, node)} if name else {key.value: value for key, value in node.value}
        return base | self.overrides(node, change)

    def overrides(self, node: yaml.Node, changes: Changes) -> Changes:
        return {name: self.overlaid(child(node, name), change) for name, change in changes.items()}

    def put_under_merge(self, pair: Pair, changes: Changes) -> None:
        """Put the changes beside a mapping that others refer to, and leave that mapping as it is."""
        key, value = pair
        overrides = self.overrides(value, changes)
        if value.flow_style:  # type: ignore[attr-defined]
            self.insert(start_of(value), "{<<: ")
            self.insert(end_of(value), f", {without_brackets(inline(overrides))}}}")
            return
        column = key.start_mark.column + self.indent
        end = self.line_end(end_of(value))
        lines = self.indented(self.text[start_of(value) : end])
        start = len(self.text[: start_of(value)].rstrip(" "))
        self.edits.append(Edit(start, end, f"{self.newline}{' ' * column}<<: {lines}"))
        self.insert(end, self.inline_pairs(overrides, column))

    def append(self, mapping: yaml.MappingNode, added: Changes, has_keys: bool) -> None:
        if mapping.flow_style:
            position = end_of(mapping.value[-1][1]) if mapping.value else end_of(mapping) - 1
            self.insert(position, (", " if has_keys else "") + without_brackets(inline(added)))
            return
        column = mapping.value[0][0].start_mark.column
        position = self.line_end(end_of(mapping))
        for name, value in added.items():
            write = self.inline_pairs if child(mapping, name, own=False) else self.block
            self.insert(position, write({name: value}, column))

    def remove(self, mapping: yaml.MappingNode, pair: Pair, removed: list[Pair]) -> None:
        """Remove a pair with its comma, or with its line if nothing else is on that."""
        start = start_of(pair[0])
        end = end_of(pair[1])
        index = mapping.value.index(pair)
        before = mapping.value[:index]
        after = mapping.value[index + 1 :]
        if not mapping.flow_style:
            while self.text.startswith(" ", end):
                end += 1
            if end == self.line_end(end):
                start = self.line_start(start)
                end = min(end + len(self.newline), len(self.text))
        elif any(other not in removed for other in before):
            start = end_of(before[-1][1])
        elif after:
            end = start_of(after[0][0])
        self.replace(pair, start, end, "")

    def replace(self, pair: Pair, start: int, end: int, text: str) -> None:
        """Replace part of the pair. Move its comments above the key, and define its anchors at their first aliases."""
        key, value = pair
        for comment in self.comments_between(start, end, pair):
            self.insert(self.line_start(start_of(key)), " " * key.start_mark.column + comment + self.newline)
        for node in nodes_in(value):
            for alias in self.positions.aliases_of(node)[:1]:
                self.edits.append(Edit(start_of(alias), end_of(alias), f"&{alias.name} {inline(node)}"))
        self.edits.append(Edit(start, end, text))

    def comments_between(self, start: int, end: int, pair: Pair) -> Iterator[str]:
        scalars = [node for part in pair for node in nodes_in(part) if isinstance(node, yaml.ScalarNode)]
        for scalar in scalars:
            yield from re.findall(r"#[^\r\n]*", self.text[start : start_of(scalar)])
            start = max(start, end_of(scalar))
        yield from re.findall(r"#[^\r\n]*", self.text[start:end])

    def block(self, values: Changes, column: int) -> str:
        """Return the values as lines, each of which begins with a line break."""
        options: dict[str, Any] = {"indent": self.indent, "width": WIDTH, "sort_keys": False, "allow_unicode": True}
        lines = yaml.dump(without_nulls(values), Dumper=Dumper, **options).splitlines()
        return "".join(self.newline + " " * column + line for line in lines)

    def inline_pairs(self, values: Changes, column: int) -> str:
        lines = [without_brackets(inline({name: value})) for name, value in values.items()]
        return "".join(self.newline + " " * column + line for line in lines)

    def indented(self, text: str) -> str:
        """Indent each line after the first by one level."""
        return re.sub(r"[\r\n](?![\r\n])", rf"\g<0>{' ' * self.indent}", text)

    def insert(self, position: int, text: str) -> None:
        self.edits.append(Edit(position, position, text))

    def line_start(self, position: int) -> int:
        return max(self.text.rfind("\n", 0, position), self.text.rfind("\r", 0, position)) + 1

    def line_end(self, position: int) -> int:
        found = re.compile(r"[\r\n]").search(self.text, position)
        return found.start() if found else len(self.text)
