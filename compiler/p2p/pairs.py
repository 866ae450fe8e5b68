"""Source-target pairs as a graph. No id is a source or a target twice: it has lines and rings."""

import numpy as np
from numpy.typing import NDArray

from ...common.arrays import Ids
from ..ir import Instruction, Module
from ..ir.groups import device_groups, device_pairs, written_pairs


def pairs_of(instruction: Instruction) -> Ids:
    """As written, one row per pair."""
    written = written_pairs(instruction)
    return np.empty((0, 2), np.int64) if written is None else written.ids.reshape(-1, 2)


def _connected(pairs: Ids, count: int) -> Ids:
    """A label for each id, shared by exactly the ids of its line or ring."""
    previous = np.arange(count)
    previous[pairs[:, 1]] = pairs[:, 0]
    lowest = np.arange(count)
    # Each round doubles how far an id has looked upstream.
    for _ in range(count.bit_length()):
        lowest, previous = np.minimum(lowest, lowest[previous]), previous[previous]
    return lowest[previous]


def wrap_edges(pairs: Ids) -> NDArray[np.bool_]:
    """Marks one pair of each ring: the longest jump, and of equals the highest source."""
    count = int(pairs.max(initial=0)) + 1
    label_of = _connected(pairs, count)
    labels = label_of[pairs[:, 0]]
    is_ring = np.bincount(labels, minlength=count) == np.bincount(label_of, minlength=count)
    best_first = np.lexsort((-pairs[:, 0], -np.abs(pairs[:, 0] - pairs[:, 1])))
    found, first = np.unique(labels[best_first], return_index=True)
    marks = np.zeros(len(pairs), bool)
    marks[best_first[first[is_ring[found]]]] = True
    return marks


def odd_edges(pairs: Ids) -> NDArray[np.bool_]:
    """Marks every second pair along each line, and along each ring from its wrap edge on."""
    lines = pairs[~wrap_edges(pairs)]
    count = int(pairs.max(initial=0)) + 1
    previous, hops = np.arange(count), np.zeros(count, np.int64)
    previous[lines[:, 1]], hops[lines[:, 1]] = lines[:, 0], 1
    for _ in range(count.bit_length()):
        hops, previous = hops + hops[previous], previous[previous]
    return np.asarray(hops[pairs[:, 0]] % 2 == 1)


def has_ring(pairs: Ids) -> bool:
    return bool(wrap_edges(pairs).any())


def are_halves(first: Ids, second: Ids) -> bool:
    """Whether they make a ring together, or are the odd and even pairs of some lines."""
    both = np.concatenate([first, second])
    if any(np.bincount(ends).max() > 1 for ends in both.T):
        return False
    odd, is_first = odd_edges(both), np.arange(len(both)) < len(first)
    return has_ring(both) or np.array_equal(odd == odd[0], is_first)


def device_labels(instruction: Instruction, module: Module) -> Ids:
    """A label for each device, shared by those that a collective or a send/recv ties together."""
    count = module.device_count
    if written_pairs(instruction) is not None:
        return _connected(device_pairs(instruction, module).ids.reshape(-1, 2), count)
    groups = device_groups(instruction, module)
    labels = np.arange(count) + len(groups.sizes)
    labels[groups.ids] = groups.group_index
    return labels


def conflict(first: Ids, second: Ids) -> bool:
    """Whether two devices are tied together under both labellings."""
    return len(np.unique(first * (second.max() + 1) + second)) < len(first)
