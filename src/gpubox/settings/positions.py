"""A YAML text's nodes with their places in it. Unlike in PyYAML's own tree, an alias is a node too."""

import collections
from collections.abc import Iterator
from typing import Any

import yaml


class Alias(yaml.Node):
    def __init__(self, name: str, target: yaml.Node, start_mark: Any = None, end_mark: Any = None) -> None:
        super().__init__("", None, start_mark, end_mark)
        self.name = name
        self.target = target


class Positions(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text = text
        self.names: dict[int, str] = {}  # of anchors, by the id of their node
        self.aliases: dict[int, list[Alias]] = collections.defaultdict(list)
        self.root = self.get_single_node()

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        assert node
        if isinstance(event, yaml.AliasEvent):
            alias = Alias(str(event.anchor), node, event.start_mark, event.end_mark)
            self.aliases[id(node)].append(alias)
            return alias
        if event.anchor:
            self.names[id(node)] = event.anchor
        if isinstance(node, yaml.ScalarNode) and node.style in ("|", ">"):  # it ends before its last line break
            node.end_mark.index = len(self.text[: node.end_mark.index].rstrip())
        return node

    def aliases_of(self, node: yaml.Node) -> list[Alias]:
        return self.aliases.get(id(node), [])

    def name_of(self, node: yaml.Node) -> str:
        """Return the anchor by which this value can be referred to, if it has one."""
        return node.name if isinstance(node, Alias) else self.names.get(id(node), "")


def resolved(node: yaml.Node) -> yaml.Node:
    return node.target if isinstance(node, Alias) else node


def is_mapping(node: yaml.Node) -> bool:
    return isinstance(resolved(node), yaml.MappingNode)


def child(node: yaml.Node, name: str, own: bool = True) -> yaml.Node | None:
    """Return the mapping's value for this key. Without `own`, return only one that it has by a merge."""
    pairs = resolved(node).value if is_mapping(node) else []
    found = [value for key, value in pairs if own and key.value == name]
    for merged in (resolved(value) for key, value in pairs if key.tag.endswith(":merge")):
        sources = merged.value if isinstance(merged, yaml.SequenceNode) else [merged]
        found += filter(None, (child(source, name) for source in sources))
    return next(iter(found), None)


def children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def nodes_in(node: yaml.Node) -> Iterator[yaml.Node]:
    yield node
    for each in children(node):
        yield from nodes_in(each)


def start_of(node: yaml.Node) -> int:
    return int(node.start_mark.index)


def end_of(node: yaml.Node) -> int:
    """Return where the node ends. A block ends with its last value, before the comments that follow it."""
    is_block = isinstance(node, yaml.CollectionNode) and not node.flow_style
    return end_of(children(node)[-1]) if is_block else int(node.end_mark.index)
