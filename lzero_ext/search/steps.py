"""A search in four steps over a batch of trees: start, then select and expand S times, then conclude.

Every launcher calls the same four, with the world's work between them.
"""

from typing import NamedTuple

import numpy as np

from lzero_ext.fast.jit import as_float, as_int, kernel_part
from lzero_ext.search import gumbel, puct
from lzero_ext.search.backup import back_up
from lzero_ext.search.sampling import is_sampled, load_noise, open_sampled
from lzero_ext.search.tree import (
    Trees,
    first_slot,
    open_legal,
    open_likeliest,
    prefix_resets_at,
    set_priors,
    slots_of,
    visits_of,
)


class SearchResult(NamedTuple):
    """For sampled actions, the kernels leave a slot and the slots' weights as the first two. `Searcher` converts."""

    action: np.ndarray  # [B] or [B, F] the search's choice
    policy: np.ndarray  # [B, P] the improved policy, which is the policy target
    value: np.ndarray  # [B] that of the improved policy, or the mean of the simulations' returns
    network_value: np.ndarray  # [B] the estimate before searching
    visits: np.ndarray  # [B, A]
    q_values: np.ndarray  # [B, A] NaN where unvisited
    candidates: np.ndarray  # [B, A, F] the sampled actions that the last two are about


def new_result(batch: int, actions: int, vector_size: int = 0) -> SearchResult:
    value, network_value = np.empty(batch, np.float32), np.empty(batch, np.float32)
    policy, q_values = np.empty((batch, actions), np.float32), np.empty((batch, actions), np.float32)
    visits, candidates = np.empty((batch, actions), np.int32), np.empty((batch, actions, vector_size), np.float32)
    return SearchResult(np.empty(batch, np.int64), policy, value, network_value, visits, q_values, candidates)


@kernel_part
def start(rules: np.ndarray, trees: Trees, outputs: tuple, given: tuple) -> None:
    """Plant a root for each row of `given`, the masks and the noise, from values [B], logits and `listed_q`.

    A row of `noise` has the rule's draw for each slot, and then the draws for the whole tree's sampled actions.
    """
    rule, (values, logits, listed_q), (legal, noise) = rules[0], outputs, given
    for b in range(len(legal)):
        root, node, edges = trees.roots[b], trees.nodes[b, 0], trees.edges[b, : trees.candidates.shape[1]]
        root.q_low, root.q_high = np.inf, -np.inf
        node.visits, node.raw_value, node.value_sum, node.width = 1, values[b], values[b], len(edges)
        if is_sampled(trees):
            load_noise(trees.samples[b], noise[b, len(edges) :], legal[b], len(edges))
            open_sampled(edges, logits[b], trees.parts, trees.samples[b], as_int(rule.first_blind_slot))
        else:
            node.width = open_legal(rule, edges, logits[b], legal[b])
        edges = edges[: node.width]
        for a in range(len(edges) if listed_q.shape[1] else 0):
            edges[a].learnt_q = listed_q[b, edges[a].action]
        set_priors(edges)
        if rule.gumbel:
            gumbel.start(rule, root, trees.nodes[b], edges, trees.candidates[b], noise[b])
        else:
            puct.add_noise(rule, edges, noise[b])


@kernel_part
def select(rules: np.ndarray, trees: Trees, rows: int, choices: np.ndarray) -> None:
    """Walk each tree to an unexpanded edge. choices [3, B] gets its node, its action, and whether memory is kept.

    A sampled action is given by its place in `trees.samples`.
    """
    rule = rules[0]
    for b in range(rows):
        root, nodes, index, mean_q = trees.roots[b], trees.nodes[b], as_int(0), as_float(0)
        while True:
            edges = trees.edges[b, slots_of(rule, trees, b, index)]
            if not rule.gumbel:
                slot, mean_q = puct.choose(rule, root, nodes, edges, index, mean_q)
            elif index:
                slot = gumbel.choose(rule, nodes, edges, index)
            else:
                slot = gumbel.choose_at_root(rule, root, nodes, edges, trees.candidates[b])
            if not edges[slot].child:
                break
            index = edges[slot].child
        root.leaf, root.slot = index, slot
        action = first_slot(rule, trees, index) + slot if is_sampled(trees) else edges[slot].action
        choices[0, b], choices[1, b], choices[2, b] = index, action, not prefix_resets_at(rule, nodes[index])


@kernel_part
def expand(rules: np.ndarray, trees: Trees, index: int, outputs: tuple) -> None:
    """Add node `index` at the edges that `select` chose, from a world's `Step` without its state."""
    rule, (prefixes, learnt_q, trusts, signs, values, logits) = rules[0], outputs
    for b in range(len(values)):
        root, node, first = trees.roots[b], trees.nodes[b, index], first_slot(rule, trees, index)
        chosen, slots = (
            trees.edges[b, first_slot(rule, trees, root.leaf) + root.slot],
            trees.edges[b, first : first + rule.inner_slots],
        )
        chosen.child, node.trust, node.discount, node.width = index, trusts[b], rule.discount * signs[b], len(slots)
        if is_sampled(trees):
            chosen.learnt_q = learnt_q[b]
            open_sampled(slots, logits[b], trees.parts, trees.samples[b, first:], len(slots))
        else:
            node.width = open_likeliest(rule, slots, logits[b])
        set_priors(slots[: node.width])
        back_up(rule, trees, b, index, prefixes[b], values[b])


@kernel_part
def conclude(rules: np.ndarray, trees: Trees, rows: int, result: SearchResult, first_row: int) -> None:
    rule = rules[0]
    for b in range(rows):
        nodes, edges, row = trees.nodes[b], trees.edges[b, slots_of(rule, trees, b, 0)], first_row + b
        result.value[row] = (nodes[0].value_sum - nodes[0].raw_value) / rule.simulations
        if rule.improves:
            result.value[row] = gumbel.improved_value(rule, nodes, edges, as_int(0))
        if rule.gumbel:
            best = gumbel.conclude(rule, trees.roots[b], nodes, edges, trees.candidates[b])
        else:
            best = puct.conclude(rule, nodes, edges)
        result.action[row], result.network_value[row] = edges[best].action, nodes[0].raw_value
        for a in range(result.policy.shape[1]):
            result.policy[row, a], result.visits[row, a], result.q_values[row, a] = 0, 0, np.nan
        for slot in range(len(edges)):
            edge, a = edges[slot], edges[slot].action
            result.policy[row, a], result.visits[row, a] = edge.score, visits_of(nodes, edge)
            result.q_values[row, a] = nodes[edge.child].q if edge.child else np.nan
            for f in range(trees.samples.shape[2]):
                result.candidates[row, a, f] = trees.samples[b, a, f]
