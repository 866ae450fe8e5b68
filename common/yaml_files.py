"""YAML files as plain data that remembers its lines."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError, excerpt
from .files import read_text
from .limits import MAX_NESTING, MAX_YAML_BYTES, MAX_YAML_NODES

_MISSING_SPACE = re.compile(r"\d+:[\d.]+")  # YAML reads `{3:1.5}` as one number in base 60

KeyPath = tuple[object, ...]


@dataclass(frozen=True)
class Document:
    """Data from a file, or from Python if `path` is empty."""

    data: Any
    path: str = ""
    root: yaml.Node | None = field(default=None, repr=False)

    def child(self, key: str) -> Document:
        return Document(self.data[key], self.path, _descend(self.root, key)[1])

    def place(self, keys: KeyPath = ()) -> str:
        """`file:line: ` of the innermost of `keys` that the file has, to start a message with."""
        if not self.path or self.root is None:
            return ""
        node, line = self.root, self.root.start_mark.line
        for key in keys:
            marked, inner = _descend(node, key)
            if marked and inner:
                node, line = inner, marked.start_mark.line
        return f"{self.path}:{line + 1}: "


def _descend(node: yaml.Node | None, key: object) -> tuple[yaml.Node | None, yaml.Node | None]:
    """The node that marks the entry's line, and the entry's value."""
    if isinstance(node, yaml.MappingNode):
        return next((pair for pair in node.value if pair[0].value == str(key)), (None, None))
    if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
        return node.value[key], node.value[key]
    return None, None


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def parse_yaml(text: str, path: str) -> Document:
    try:
        _check_size(text, path)
        loader = yaml.CSafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            raise InputError(f"{path}:1: the file is empty; write its keys, one on each line")
        _check_keys(root, path, set())
        return Document(loader.construct_document(root), path, root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        content = "".join(text.splitlines()[line - 1 : line])
        remedy = "check the indentation, brackets and quotes"
        if "\t" in content:
            remedy = "indent with spaces, not tabs"
        elif content.startswith("```"):
            remedy = "remove the Markdown fence"
        elif "\u00a0" in text:
            line = text.count("\n", 0, text.index("\u00a0")) + 1
            remedy = "replace the no-break spaces with plain ones"
        cause = " ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{path}:{line}: not valid YAML ({cause}); {remedy}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: a control character; save it as UTF-8 text") from None
    except (ValueError, LookupError, AttributeError) as error:  # from PyYAML's typed scalars
        raise InputError(f"{path}: a value cannot be read ({excerpt(error)}); quote it") from None


def _check_size(text: str, path: str) -> None:
    """Count on the event stream, before anything recurses or expands an alias."""
    anchored: dict[str, tuple[int, int]] = {}  # nodes and depth under each anchor
    open_collections: list[tuple[str, int]] = []
    deepest = [0]
    count = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth = len(open_collections)
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in open_collections):
                count = MAX_YAML_NODES
            nodes, below = anchored.get(event.anchor or "", (1, 0))
            count, depth = count + nodes, depth + below
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor or "", count))
            deepest.append(depth + 1)
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            anchored[anchor] = (count - before, deepest[-1] - depth + 1)
            depth = deepest.pop()
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        deepest[-1] = max(deepest[-1], depth)
        if depth > MAX_NESTING or count > MAX_YAML_NODES:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(
                f"{path}:{line}: past the limit of {MAX_NESTING} levels or {MAX_YAML_NODES:,} "
                "values, with aliases expanded; simplify the file"
            )


def _check_keys(node: yaml.Node, path: str, seen: set[int]) -> None:
    """YAML readers silently keep the last of two equal keys."""
    if id(node) in seen or isinstance(node, yaml.ScalarNode):
        return
    seen.add(id(node))
    children = node.value
    if isinstance(node, yaml.MappingNode):
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                place = f"{path}:{key.start_mark.line + 1}: "
                if key.value in keys:
                    raise InputError(f"{place}{excerpt(key.value)} is set twice; keep one")
                if _MISSING_SPACE.fullmatch(key.value):
                    raise InputError(f"{place}{excerpt(key.value)} needs a space after the colon")
                keys.add(key.value)
        children = [value for _, value in node.value]
    for child in children:
        _check_keys(child, path, seen)


def yaml_text(data: object) -> str:
    return yaml.safe_dump(
        data, sort_keys=False, allow_unicode=True, default_flow_style=None, width=200
    )
