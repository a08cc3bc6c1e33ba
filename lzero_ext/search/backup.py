"""Carries what a simulation found up to the root."""

from typing import Any

import numpy as np

from lzero_ext.fast.jit import kernel_inline, kernel_part
from lzero_ext.search.gumbel import improved_value
from lzero_ext.search.tree import Trees, is_legal, prefix_resets_at, slots_of

_HAS_ENDED = 0.05  # the discount into a node that a model is sure enough is the end
_BARRED = -20.0


@kernel_inline
def back_up(rule: Any, trees: Trees, row: int, index: int, prefix: float, value: float) -> None:
    """Make node `index` the child of the chosen edge, and renew the values on the way to it."""
    root, nodes = trees.roots[row], trees.nodes[row]
    node, parent = nodes[index], nodes[root.leaf]
    node.parent, node.action, node.depth = root.leaf, root.action, parent.depth + 1
    node.prefix, node.raw_value, node.visits, node.value_sum = prefix, value, 0, 0
    node.reward = prefix if prefix_resets_at(rule, parent) else prefix - parent.prefix
    while index:
        node = nodes[np.uintp(index)]
        node.visits += 1
        node.value_sum += value
        worth = node.value_sum / np.float32(node.visits)
        if rule.improves and node.visits > 1:
            worth = improved_value(rule, nodes, trees.edges[row, index, : slots_of(rule, trees, index)], index)
        if rule.proves:
            if not (node.is_proven and node.visits > 1):
                node.is_proven, exact = _proof(nodes, trees.edges[row, index], index)
                node.raw_value = exact if node.is_proven else node.raw_value
            if node.is_proven:
                worth = value = node.raw_value
        if rule.has_q:
            worth = node.raw_value + node.trust * (worth - node.raw_value)
        node.q = node.reward + node.discount * worth
        if rule.has_q and not node.parent:
            learnt = trees.edges[row, 0, node.action].learnt_q
            node.q = learnt + rule.search_weight * (node.q - learnt)
        root.q_low, root.q_high = min(root.q_low, node.q), max(root.q_high, node.q)
        value, index = node.reward + node.discount * value, node.parent
    nodes[0].visits += 1
    nodes[0].value_sum += value


@kernel_part
def _proof(nodes: np.ndarray, edges: np.ndarray, index: int) -> tuple[bool, float]:
    """Whether a node's value is known, and that value: it is an end, a move wins from it, or all moves are known."""
    if abs(nodes[index].discount) < _HAS_ENDED:
        return True, 0.0
    best, are_all = -np.inf, True
    for edge in edges:
        if edge.child and nodes[edge.child].is_proven:
            best = max(best, nodes[edge.child].q)
        elif is_legal(edge) and edge.logit > _BARRED:
            are_all = False
    return best > -np.inf and (are_all or best > 4), best
