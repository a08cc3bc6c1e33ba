"""Carries what a simulation found up to the root."""

from typing import Any

import numpy as np

from lzero_ext.fast.jit import kernel_inline
from lzero_ext.search.gumbel import improved_value
from lzero_ext.search.tree import Trees, prefix_resets_at, slots_of


@kernel_inline
def back_up(rule: Any, trees: Trees, row: int, index: int, prefix: float, value: float) -> None:
    """Make node `index` the child of the chosen edge, and renew the values on the way to it."""
    root, nodes = trees.roots[row], trees.nodes[row]
    node, parent = nodes[index], nodes[root.leaf]
    node.parent, node.slot, node.depth = root.leaf, root.slot, parent.depth + 1
    node.prefix, node.raw_value, node.visits, node.value_sum = prefix, value, 0, 0
    node.reward = prefix if prefix_resets_at(rule, parent) else prefix - parent.prefix
    while index:
        node = nodes[np.uintp(index)]
        node.visits += 1
        node.value_sum += value
        worth = node.value_sum / np.float32(node.visits)
        if rule.improves and node.visits > 1:
            worth = improved_value(rule, nodes, trees.edges[row, slots_of(rule, trees, row, index)], index)
        if rule.has_q:
            worth = node.raw_value + node.trust * (worth - node.raw_value)
        node.q = node.reward + node.discount * worth
        if rule.has_q and not node.parent:
            learnt = trees.edges[row, node.slot].learnt_q
            node.q = learnt + rule.search_weight * (node.q - learnt)
        root.q_low, root.q_high = min(root.q_low, node.q), max(root.q_high, node.q)
        value, index = node.reward + node.discount * value, node.parent
    nodes[0].visits += 1
    nodes[0].value_sum += value
