"""The orders that the list scheduler starts from. They leave out views."""

from collections.abc import Iterable

from .graph import Graph, Kind, Node, depth_first


def _without_views(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.kind is not Kind.VIEW]


def as_given(graph: Graph) -> list[Node]:
    return _without_views(graph.nodes)


def frugal(graph: Graph) -> list[Node]:
    """Each result and each reduction as soon as it can be had, and all else only when needed.

    A gradient is then reduced and applied while the backward pass goes on, which frees it.
    """
    targets = [node for node in graph.nodes if not node.successors or _ends_reduction(node)]
    targets += graph.root.predecessors
    targets.sort(key=lambda node: (node.depth_s, node.index))
    return _without_views(depth_first(targets))


def _ends_reduction(node: Node) -> bool:
    return bool(node.awaits) and not node.awaits[0].is_prefetch


def starts_first(graph: Graph) -> list[Node]:
    """Whatever leads to a transfer, before the rest."""
    starts = [node for node in graph.nodes if node.kind is Kind.START]
    return _without_views(depth_first([*starts, *graph.nodes]))


def critical_first(graph: Graph) -> list[Node]:
    """By the length of the path that is still ahead."""
    return sorted(as_given(graph), key=lambda node: -node.height_s)


def first_users(graph: Graph, place: list[int], end: int) -> list[int]:
    """For each node, the earliest place of a node that waits for it, seen through views."""
    first = [end] * len(graph.nodes)
    for node in reversed(graph.nodes):
        needed = first[node.index] if node.kind is Kind.VIEW else place[node.index]
        for predecessor in node.predecessors:
            if needed < first[predecessor.index]:
                first[predecessor.index] = needed
    return first
