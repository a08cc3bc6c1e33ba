"""Gumbel search (Danihelka et al., ICLR 2022): sequential halving at the root, a deterministic rule below it."""

from typing import Any

import numpy as np

from lzero_ext.fast.jit import as_int, kernel_inline, kernel_part
from lzero_ext.search.tree import best_scored, softmax_scores, visits_of


@kernel_inline
def _starts_from_q(rule: Any, index: int) -> bool:
    return rule.lists_q != 0 and index == 0


@kernel_inline
def _completed_q(rule: Any, nodes: np.ndarray, edge: Any, index: int, mixed: float) -> float:
    if edge.child:
        return nodes[np.uintp(edge.child)].q
    return edge.learnt_q if _starts_from_q(rule, index) else mixed


@kernel_part
def _score_improved_logits(rule: Any, nodes: np.ndarray, edges: np.ndarray, index: int) -> float:
    """score = logit + σ(Q). Returns a mix of the network's value and the visited Qs, for where no Q is known."""
    prior_mass, weighted_q, most_visits, all_visited = np.float32(0), np.float32(0), 0, True
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for a in range(len(edges)):
        if edges[a].child:
            child, prior = nodes[np.uintp(edges[a].child)], max(edges[a].prior, np.float32(1e-20))
            prior_mass += prior
            weighted_q += prior * child.q
            low, high, most_visits = min(low, child.q), max(high, child.q), max(most_visits, child.visits)
        elif _starts_from_q(rule, index):
            low, high = min(low, edges[a].learnt_q), max(high, edges[a].learnt_q)
        else:
            all_visited = False
    mixed = nodes[index].raw_value
    if not all_visited:
        if most_visits:
            visits = np.float32(nodes[index].visits - 1)
            mixed = (mixed + visits * weighted_q / prior_mass) / (np.float32(1) + visits)
        low, high = min(low, mixed), max(high, mixed)
    gain = (rule.c_visit + np.float32(most_visits)) * rule.c_scale / max(high - low, rule.min_range)
    for a in range(len(edges)):
        edges[a].score = edges[a].logit + gain * (_completed_q(rule, nodes, edges[a], index, mixed) - low)
    return mixed


@kernel_inline
def improved_value(rule: Any, nodes: np.ndarray, edges: np.ndarray, index: int) -> Any:
    """Σ π′(a) Q(a). Leaves π′ as the edges' scores."""
    mixed, total = _score_improved_logits(rule, nodes, edges, as_int(index)), np.float32(0)
    softmax_scores(edges)
    for a in range(len(edges)):
        total += edges[a].score * _completed_q(rule, nodes, edges[a], index, mixed)
    return total


@kernel_part
def _rank(edges: np.ndarray, candidates: np.ndarray, among: int, keep: int) -> None:
    """Bring the best `keep` of the first `among` candidates to the front, in order of gumbel + score."""
    for place in range(keep):
        best, best_key = place, np.float32(-np.inf)
        for other in range(place, among):
            key = candidates[other].gumbel + edges[candidates[other].slot].score
            if key > best_key:
                best, best_key = other, key
        a, b = candidates[place], candidates[best]
        a.slot, a.gumbel, b.slot, b.gumbel = b.slot, b.gumbel, a.slot, a.gumbel


@kernel_inline
def _begin_phase(rule: Any, root: Any, survivors: int) -> None:
    phases = 1  # ⌈log₂ m⌉
    while 1 << phases < root.considered:
        phases += 1
    root.survivors, root.turn = survivors, 0
    root.phase_length = survivors * max(1, rule.simulations // (phases * survivors))


@kernel_inline
def start(rule: Any, root: Any, nodes: Any, edges: np.ndarray, candidates: np.ndarray, noise: np.ndarray) -> None:
    _score_improved_logits(rule, nodes, edges, as_int(0))
    for a in range(len(edges)):
        candidates[a].slot, candidates[a].gumbel = a, noise[edges[a].action]
    root.considered = min(rule.max_considered, len(edges))
    _rank(edges, candidates, len(edges), as_int(root.considered))
    _begin_phase(rule, root, as_int(root.considered))


@kernel_inline
def choose_at_root(rule: Any, root: Any, nodes: np.ndarray, edges: np.ndarray, candidates: np.ndarray) -> int:
    """Visit the survivors in turn. After each phase keep the better half, but never fewer than two."""
    if root.turn == root.phase_length:
        keep = min(root.survivors, max(2, root.survivors // 2))
        _score_improved_logits(rule, nodes, edges, as_int(0))
        _rank(edges, candidates, as_int(root.survivors), keep)
        _begin_phase(rule, root, keep)
    root.turn += 1
    return candidates[(root.turn - 1) % root.survivors].slot


@kernel_inline
def choose(rule: Any, nodes: np.ndarray, edges: np.ndarray, index: int) -> int:
    """argmax π′ − n / (1 + N)"""
    if nodes[index].visits == 1:  # every Q is the same, so π′ is the prior
        for a in range(len(edges)):
            edges[a].score = edges[a].prior
    else:
        _score_improved_logits(rule, nodes, edges, as_int(index))
        softmax_scores(edges)
        for a in range(len(edges)):
            edges[a].score -= np.float32(visits_of(nodes, edges[a])) / np.float32(nodes[index].visits)
    return best_scored(edges)


@kernel_inline
def conclude(rule: Any, root: Any, nodes: np.ndarray, edges: np.ndarray, candidates: np.ndarray) -> int:
    """The best of the most visited actions. Leaves π′ = softmax(logit + σ) as the edges' scores."""
    _score_improved_logits(rule, nodes, edges, as_int(0))
    _rank(edges, candidates, as_int(root.survivors), as_int(root.survivors))
    best = candidates[0].slot
    for place in range(1, root.survivors):
        if visits_of(nodes, edges[candidates[place].slot]) > visits_of(nodes, edges[best]):
            best = candidates[place].slot
    softmax_scores(edges)
    return best
