"""PUCT as in EfficientZero (arXiv 2111.00210)."""

import math
from typing import Any

import numpy as np

from lzero_ext.fast.jit import kernel_inline
from lzero_ext.search.tree import best_scored, visits_of


@kernel_inline
def add_noise(rule: Any, edges: np.ndarray, noise: np.ndarray) -> None:
    """`noise` holds Gamma draws, which are Dirichlet once normalised over the legal actions, or zeros for none."""
    mass = 0.0
    for a in range(len(edges)):
        mass += noise[edges[a].action]
    for a in range(len(edges)):
        if mass > 0:
            edges[a].prior += rule.noise_weight * (noise[edges[a].action] / mass - edges[a].prior)


@kernel_inline
def choose(
    rule: Any, root: Any, nodes: np.ndarray, edges: np.ndarray, index: int, parent_mean_q: float
) -> tuple[int, float]:
    """argmax Q̄ + P·√N/(1+n)·(c₁ + ln((N + c₂ + 1)/c₂)), and the mean Q that unvisited children were given."""
    q_sum, count = (parent_mean_q, 1) if index else (0.0, 0)
    for a in range(len(edges)):
        if edges[a].child:
            q_sum += nodes[edges[a].child].q
            count += 1
    mean_q = q_sum / max(count, 1)
    visits = nodes[index].visits
    explore = math.sqrt(visits) * (rule.c_init + math.log((visits + rule.c_base + 1) / rule.c_base))
    spread = max(root.q_high - root.q_low, rule.min_range)
    for a in range(len(edges)):
        edge = edges[a]
        q = nodes[edge.child].q if edge.child else mean_q
        edge.score = min(max((q - root.q_low) / spread, 0.0), 1.0) + edge.prior * explore / (1 + visits_of(nodes, edge))
    return best_scored(edges), mean_q


@kernel_inline
def conclude(rule: Any, nodes: np.ndarray, edges: np.ndarray) -> int:
    """The most visited action, with ties going to the higher Q. Leaves the shares of visits as the edges' scores."""
    best, best_visits, best_q = 0, 0, np.float32(0)
    for a in range(len(edges)):
        visits, q = visits_of(nodes, edges[a]), nodes[edges[a].child].q
        edges[a].score = visits / rule.simulations
        if visits > best_visits or (visits > 0 and visits == best_visits and q > best_q):
            best, best_visits, best_q = a, visits, q
    return best
