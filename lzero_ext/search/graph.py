"""Best-first search for a world without chance, in which many lines of play lead to the same state.

It steps first where the policy finds the whole line likeliest (Levin tree search, arXiv 1811.10928), so a weak policy
gives a breadth-first search. A state that the tree has already is a *twin*, and is not explored twice. Values are found
at the end, by value iteration over the graph that the twins make of the tree.
"""

import math
from typing import Any

import numpy as np

from lzero_ext.fast.jit import kernel, kernel_inline, kernel_part
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees, best_scored, is_legal, open_edges, record, set_priors, softmax_scores

# `first` is the first node with this node's `key`, which is its own number unless it is a twin. `urge` ranks nodes by
# their likeliest action that is still to be tried, which is `next`. `best` is the tried action with the highest Q.
LINK = np.dtype([("key", np.int64), *record("first next best", "log_chance urge worth").descr], align=True)
# A search is over when it has `size` nodes. It looks whether it may stop early when it has `review` nodes.
PROGRESS = record("size review is_over", "")

_EVEN_SHARE = 0.2  # of each prior, so that a policy that is sure and wrong only delays the right line
_FIRST_REVIEW = 10  # no search stops before this part of its simulations, or any small reward would end it
_MOST_SWEEPS, _SETTLED = 3000, 1e-5


@kernel_part
def _offer(edges: np.ndarray, link: Any, depth: int) -> None:
    link.urge, peak = -np.inf, -1.0
    for a in range(len(edges)):
        if is_legal(edges[a]) and not edges[a].child and edges[a].prior > peak:
            link.next, peak = a, edges[a].prior
    if peak >= 0:
        link.urge = link.log_chance + _log_share(peak, len(edges)) - math.log(depth + 1) if depth else np.inf


@kernel_inline
def _log_share(prior: float, actions: int) -> float:
    return math.log((1 - _EVEN_SHARE) * prior + _EVEN_SHARE / actions)


@kernel
def start(trees: Trees, links: np.ndarray, progress: np.ndarray, keys: np.ndarray) -> None:
    """After `steps.start`."""
    for b in range(len(keys)):
        links[b, 0].key, progress[b].size = keys[b], 1
        _offer(trees.edges[b, 0], links[b, 0], 0)


@kernel
def select(trees: Trees, links: np.ndarray, progress: np.ndarray, choices: np.ndarray) -> None:
    """As `steps.select`. The action is −1 for a tree that is finished."""
    for b in range(len(progress)):
        leaf = 0
        for index in range(0 if progress[b].is_over else progress[b].size):
            if links[b, index].urge > links[b, leaf].urge:
                leaf = index
        progress[b].is_over |= links[b, leaf].urge == -np.inf
        trees.roots[b].leaf, trees.roots[b].action = leaf, links[b, leaf].next
        choices[0, b], choices[1, b] = leaf, -1 if progress[b].is_over else links[b, leaf].next


@kernel
def expand(rules: np.ndarray, trees: Trees, links: np.ndarray, progress: np.ndarray, outputs: tuple) -> None:
    rule, (rewards, signs, values, logits, keys, has_ended) = rules[0], outputs
    for b in range(len(progress)):
        if progress[b].is_over:
            continue
        nodes, edges, root, index = trees.nodes[b], trees.edges[b], trees.roots[b], progress[b].size
        node, link, edge = nodes[index], links[b, index], edges[root.leaf, root.action]
        edge.child, node.parent, node.depth = index, root.leaf, nodes[root.leaf].depth + 1
        node.reward, node.discount, node.raw_value = rewards[b], rule.discount * signs[b], values[b]
        link.key, link.first, link.urge = keys[b], 0, -np.inf
        link.log_chance = links[b, root.leaf].log_chance + _log_share(edge.prior, edges.shape[1])
        while links[b, link.first].key != link.key:
            link.first += 1
        if link.first == index and not has_ended[b]:
            open_edges(rule, edges[index], logits[b])
            for a in range(edges.shape[1]):
                edges[index, a].logit = edges[index, a].logit if logits[b, a] > -np.inf else -np.inf
            set_priors(edges[index])
            _offer(edges[index], link, node.depth)
        _offer(edges[root.leaf], links[b, root.leaf], node.depth - 1)
        progress[b].size += 1
        while index:
            nodes[index].visits, index = nodes[index].visits + 1, nodes[index].parent
        if not (progress[b].review or signs[b]) and rewards[b] > 0:
            progress[b].review = max(2 * progress[b].size + edges.shape[1], rule.simulations // _FIRST_REVIEW)
        if progress[b].size == progress[b].review:
            _iterate_values(rule, nodes, edges, links[b], progress[b])
            progress[b].is_over, progress[b].review = _wins(nodes, edges, links[b], progress[b]), 2 * progress[b].size


@kernel_part
def _iterate_values(rule: Any, nodes: np.ndarray, edges: np.ndarray, links: np.ndarray, progress: Any) -> None:
    """Once an end that pays has been found, a mere estimate must beat it by `doubt`: the best of many is too high."""
    doubt = rule.doubt if progress.review else 0.0
    for index in range(progress.size):
        links[index].worth = 0.0  # not the estimate, which a loop would keep for long
    for _ in range(_MOST_SWEEPS):
        change = 0.0
        for index in range(progress.size - 1, -1, -1):
            if links[index].first != index:
                continue
            raw, best, untried = nodes[index].raw_value, -np.inf, 1.0
            for a in range(edges.shape[1]):
                child = edges[index, a].child
                if child:
                    node = nodes[child]
                    node.q = node.reward + node.discount * links[links[child].first].worth
                    untried -= edges[index, a].prior
                    if node.q > best:
                        links[index].best, best = a, node.q
            estimate = max(raw - doubt, min(raw, 0.0))
            worth = estimate if best == -np.inf else best + max(untried, 0.0) * max(estimate - best, 0.0)
            change, links[index].worth = max(change, abs(worth - links[index].worth)), worth
        if change < _SETTLED:
            return


@kernel_inline
def _wins(nodes: np.ndarray, edges: np.ndarray, links: np.ndarray, progress: Any) -> bool:
    """Whether the best line goes all the way to an end that pays."""
    index = 0
    for _ in range(progress.size):
        child = edges[index, links[index].best].child
        if not child or nodes[child].discount == 0:
            return child > 0 and nodes[child].reward > 0
        index = links[child].first
    return False


@kernel
def conclude(rules: np.ndarray, trees: Trees, links: np.ndarray, progress: np.ndarray, result: SearchResult) -> None:
    """As `gumbel.conclude`, but Q is not divided by its range: one dead end would hide a wasted step."""
    rule = rules[0]
    gain = (rule.c_visit + rule.simulations) * rule.c_scale / rule.min_range
    for b in range(len(progress)):
        nodes, edges, candidates = trees.nodes[b], trees.edges[b, 0], trees.candidates[b]
        _iterate_values(rule, nodes, trees.edges[b], links[b], progress[b])
        result.value[b], result.network_value[b], legal = links[b, 0].worth, nodes[0].raw_value, 0
        for a in range(len(edges)):
            child, legal = edges[a].child, legal + is_legal(edges[a])
            result.visits[b, a], result.q_values[b, a] = (nodes[child].visits, nodes[child].q) if child else (0, np.nan)
            edges[a].score = edges[a].logit + gain * (nodes[child].q - result.value[b]) if child else -np.inf
        softmax_scores(edges)
        for a in range(len(edges)):
            result.policy[b, a], edges[a].score = edges[a].score, math.log(edges[a].score)
        for place in range(legal):
            edges[candidates[place].action].score += candidates[place].gumbel
        result.action[b] = best_scored(edges)


def best_line(trees: Trees, links: np.ndarray, action: int) -> list[np.ndarray]:
    """Of the first tree, until it ends, leaves the tree or comes round."""
    line, index, seen = [np.array(action)], 0, {0}
    while (index := int(links[0, trees.edges[0, index, action]["child"]]["first"])) not in seen:
        seen.add(index)
        action = int(links[0, index]["best"])
        if not trees.edges[0, index, action]["child"]:
            break
        line.append(np.array(action))
    return line
