"""For a world with chance: the root's actions are chosen as ever, and each visit is a new sample of an action's return.

A tree below a sampled step would choose its actions knowing how the dice fall, and so would seek out risks.
"""

import numpy as np

from lzero_ext.fast.jit import kernel
from lzero_ext.search import gumbel, puct
from lzero_ext.search.tree import Trees, slots_of

_Q_SAMPLES = 8.0  # the Q heads count as so many samples, or a few lucky ones would overrule them


@kernel
def select(rules: np.ndarray, trees: Trees, rows: int, choices: np.ndarray) -> None:
    rule = rules[0]
    for b in range(rows):
        root, nodes, edges = trees.roots[b], trees.nodes[b], trees.edges[b, slots_of(rule, trees, b, 0)]
        if rule.gumbel:
            root.slot = gumbel.choose_at_root(rule, root, nodes, edges, trees.candidates[b])
        else:
            root.slot = puct.choose(rule, root, nodes, edges, 0, 0.0)[0]
        choices[1, b] = edges[root.slot].action


@kernel
def expand(rules: np.ndarray, trees: Trees, index: int, outputs: tuple) -> None:
    rule, (rewards, _, _, signs, values, _) = rules[0], outputs
    for b in range(len(values)):
        root, nodes, sample = trees.roots[b], trees.nodes[b], rewards[b] + rule.discount * signs[b] * values[b]
        edge = trees.edges[b, root.slot]
        edge.child = edge.child if edge.child else index
        node, weight = nodes[edge.child], _Q_SAMPLES * rule.lists_q
        node.visits, node.value_sum = node.visits + 1, node.value_sum + sample
        nodes[0].visits, nodes[0].value_sum = nodes[0].visits + 1, nodes[0].value_sum + sample
        node.q = (node.value_sum + weight * edge.learnt_q) / (node.visits + weight)
        root.q_low, root.q_high = min(root.q_low, node.q), max(root.q_high, node.q)
