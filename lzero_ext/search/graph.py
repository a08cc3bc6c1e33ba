"""Best-first search in a world of real observations, where equal ones are one node.

It steps first where the whole line is likeliest, by the policy and by chance (Levin tree search, arXiv 1811.10928), so
a weak policy gives a breadth-first search. Values are found afterwards, by value iteration over the graph:

    Q(s, a) = Σ w·τ·(r + γ·V(s′)) + (1 − Σ w·τ)·Q_network(s, a)

over the outcomes that the world gave, with their weights w and its trust τ in each.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.fast.jit import as_int, kernel, kernel_inline, kernel_part
from lzero_ext.search.tree import record

# `next` is the likeliest action that has not been tried, and `edge` the latest that has. `best` is the edge that best
# play takes, and `favourite` the action that the network would take. `wins` is the chance that best play gets to an end
# that pays, and `reach` that of getting here.
NODE = record("depth next edge best favourite", "estimate worth wins log_share reach untried")
# An edge `is_rough` if its outcomes only stand in for the world's: they are samples, or the likeliest one.
EDGE = record("node action sibling first count draws is_rough", "prior q")
OUTCOME = record("edge child", "weight reward sign trust")  # the sign is as in `Step`, and 0 at a termination
WAITING = record("node", "urge")
COUNTS = np.dtype([*record("nodes edges outcomes waiting", "").descr, ("best_end", np.float32)])

MOST_DRAWS = 16  # of an action's outcomes, where it is sure to be reached
_EVEN_SHARE = 0.1  # of each prior, so that a policy that is sure and wrong only delays the right line
_MOST_SWEEPS, _SETTLED = 1000, 1e-4
_FIRST_ROWS = 1024


class Graph(NamedTuple):
    nodes: np.ndarray
    priors: np.ndarray  # [nodes, A] below 0 where an action is illegal or has been tried
    learnt_q: np.ndarray  # [nodes, A]
    edges: np.ndarray
    outcomes: np.ndarray
    waiting: np.ndarray  # a heap of the nodes that have actions left
    counts: np.ndarray  # [1]


class Outlook(NamedTuple):
    """How value iteration takes what the graph does not hold. All are in scaled rewards."""

    discount: float
    least_end: float  # a termination *pays* if its reward is at least this
    doubt: float = 0.0  # is taken off each estimate, since the best of many is too high,
    floor: float = 0.0  # but takes none below this
    faith: float = 1.0  # multiplies each τ, so that an error of one far estimate is averaged with the nearer ones
    margin: float = 0.0  # an action must be better by this, to be taken in place of the network's favourite


def new_graph(actions: int) -> Graph:
    tables, counts = np.empty((2, 1, actions), np.float32), np.zeros(1, COUNTS)
    counts["best_end"] = -np.inf
    return Graph._make([np.empty(1, NODE), *tables, *(np.empty(1, x) for x in (EDGE, OUTCOME, WAITING)), counts])


def with_room(array: np.ndarray, rows: int) -> np.ndarray:
    """Most searches stop early, and memory for all that they might take would cost more than they do."""
    if len(array) >= rows:
        return array
    larger = np.empty((max(3 * rows, _FIRST_ROWS), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def select(graph: Graph, count: int) -> int:
    """Adds up to so many edges, for the world to step along. Returns how many."""
    counts = graph.counts[0]
    for added in range(count):
        if not counts.waiting:
            return added
        index = _take_first(graph)
        node, edge = graph.nodes[index], graph.edges[counts.edges]
        edge.node, edge.action, edge.sibling, edge.count, edge.draws = index, node.next, node.edge, 0, MOST_DRAWS
        while edge.draws > 1 and edge.draws > 1.5 * node.reach * MOST_DRAWS:
            edge.draws //= 2
        edge.prior, graph.priors[index, node.next], edge.is_rough = graph.priors[index, node.next], -1, False
        node.edge, node.untried, counts.edges = counts.edges, node.untried - edge.prior, counts.edges + 1
        _offer(graph, index)
    return count


@kernel
def expand(graph: Graph, outcomes: int, values: np.ndarray, logits: np.ndarray, learnt_q: np.ndarray) -> None:
    """Takes in so many new outcomes, and the network's view of the nodes that they were the first to reach."""
    counts, first = graph.counts[0], graph.counts[0].nodes
    if not first:
        graph.nodes[0].depth, graph.nodes[0].log_share, graph.nodes[0].reach = 0, 0, 1
        _open(graph, values[0], logits[0], learnt_q[0])
    for index in range(counts.outcomes, counts.outcomes + outcomes):
        outcome = graph.outcomes[index]
        edge = graph.edges[outcome.edge]
        edge.first, edge.count = edge.first if edge.count else index, edge.count + 1
        if not outcome.sign:
            counts.best_end = max(counts.best_end, outcome.reward)
        if outcome.child == counts.nodes:
            parent, node, row = graph.nodes[edge.node], graph.nodes[outcome.child], outcome.child - first
            node.depth, node.reach = parent.depth + 1, parent.reach * outcome.weight
            node.log_share = parent.log_share + math.log(edge.prior * outcome.weight * max(outcome.trust, 1e-6))
            _open(graph, values[row], logits[row], learnt_q[row])
    counts.outcomes += outcomes


@kernel_part
def _open(graph: Graph, value: float, logits: np.ndarray, learnt_q: np.ndarray) -> None:
    index, peak, mass, legal = as_int(graph.counts[0].nodes), -np.inf, 0.0, 0
    node, priors = graph.nodes[index], graph.priors[index]
    node.estimate, node.edge, node.best, node.untried = value, -1, -1, 1
    for a in range(len(priors)):
        peak = max(peak, logits[a])
    for a in range(len(priors)):
        priors[a] = math.exp(logits[a] - peak) if logits[a] > -np.inf else -1
        mass, legal = mass + max(priors[a], 0), legal + (priors[a] >= 0)
        graph.learnt_q[index, a] = learnt_q[a] if len(learnt_q) else value
    node.favourite = 0
    for a in range(len(priors)):
        is_better = priors[node.favourite] < 0 or graph.learnt_q[index, a] > graph.learnt_q[index, node.favourite]
        node.favourite = a if priors[a] >= 0 and is_better else node.favourite
    for a in range(len(priors)):
        priors[a] = (1 - _EVEN_SHARE) * priors[a] / mass + _EVEN_SHARE / legal if priors[a] >= 0 else -1
    graph.counts[0].nodes += 1
    _offer(graph, index)


@kernel_part
def _offer(graph: Graph, index: int) -> None:
    node, priors, heap, peak = graph.nodes[index], graph.priors[index], graph.waiting, 0.0
    for a in range(len(priors)):
        if priors[a] > peak:
            node.next, peak = a, priors[a]
    if not peak:
        node.untried = 0
        return
    urge, place = node.log_share + math.log(peak / (node.depth + 1)) if index else np.inf, graph.counts[0].waiting
    while place and heap[(place - 1) // 2].urge < urge:
        heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
    heap[place].node, heap[place].urge = index, urge
    graph.counts[0].waiting += 1


@kernel_inline
def _take_first(graph: Graph) -> int:
    graph.counts[0].waiting -= 1
    heap, last, first, place = graph.waiting, graph.counts[0].waiting, as_int(graph.waiting[0].node), 0
    while 2 * place + 1 < last:
        child = 2 * place + 1 + (2 * place + 2 < last and heap[2 * place + 2].urge > heap[2 * place + 1].urge)
        if heap[child].urge <= heap[last].urge:
            break
        heap[place], place = heap[child], child
    heap[place] = heap[last]
    return first


@kernel
def iterate_values(graph: Graph, outlook: Outlook) -> None:
    for index in range(graph.counts[0].nodes):
        graph.nodes[index].worth, graph.nodes[index].wins = outlook.floor, 0  # a loop would keep an estimate for long
    for _ in range(_MOST_SWEEPS):
        change = 0.0
        for index in range(graph.counts[0].nodes - 1, -1, -1):
            node, top, best, wins = graph.nodes[index], -np.inf, -np.inf, 0.0
            number = node.edge
            while number >= 0:
                edge = graph.edges[number]
                edge_wins = _back_up(graph, edge, outlook)
                score = edge.q + outlook.margin * (edge.action == node.favourite)
                if score >= top:  # of equals, the one that the policy prefers
                    node.best, top, best, wins = number, score, edge.q, edge_wins
                number = edge.sibling
            estimate = max(node.estimate - outlook.doubt, min(node.estimate, outlook.floor))
            worth = estimate if node.edge < 0 else best + node.untried * max(estimate - best, 0.0)
            change = max(change, abs(worth - node.worth), abs(wins - node.wins))
            node.worth, node.wins = worth, wins
        if change < _SETTLED:
            return


@kernel_inline
def _back_up(graph: Graph, edge: Any, outlook: Outlook) -> float:
    """Sets the edge's Q, and returns its chance of winning."""
    q, known, wins = 0.0, 0.0, 0.0
    for outcome in graph.outcomes[edge.first : edge.first + edge.count]:
        share, onward = outcome.weight * outcome.trust * (outlook.faith if outcome.sign else 1.0), 0.0
        if outcome.sign:
            child = graph.nodes[outcome.child]
            onward, wins = outlook.discount * outcome.sign * child.worth, wins + outcome.weight * child.wins
        elif outcome.reward >= outlook.least_end:
            wins += outcome.weight
        q, known = q + share * (outcome.reward + onward), known + share
    edge.q = q + (1 - known) * graph.learnt_q[edge.node, edge.action]
    return wins


@kernel
def read_nodes(graph: Graph, indices: np.ndarray, q_values: np.ndarray, priors: np.ndarray) -> None:
    """Fills [n, A] for the actions that have been tried."""
    for row in range(len(indices)):
        number = graph.nodes[indices[row]].edge
        while number >= 0:
            edge = graph.edges[number]
            q_values[row, edge.action], priors[row, edge.action], number = edge.q, edge.prior, edge.sibling


@kernel
def count_visits(graph: Graph, firsts: np.ndarray, visits: np.ndarray) -> None:
    """[A] the steps that were first reached through each of the root's actions. `firsts` is −1 for each node."""
    for outcome in graph.outcomes[: graph.counts[0].outcomes]:
        edge = graph.edges[outcome.edge]
        action = firsts[edge.node] if edge.node else edge.action
        visits[action] += 1
        if outcome.child and firsts[outcome.child] < 0:
            firsts[outcome.child] = action


@kernel
def follow(graph: Graph, edges: np.ndarray, draws: np.ndarray, taken: np.ndarray) -> None:
    """From each of these edges [n] on by best play, as far as the graph goes. It fills [L, n] with the outcomes.

    Those are sampled by `draws` [L, n], which are uniform. A draw of 0 takes the first, which is the likeliest if the
    world has listed them all.
    """
    for row in range(len(edges)):
        number = edges[row]
        for time in range(len(taken)):
            edge, left = graph.edges[number], draws[time, row]
            index = edge.first
            while index < edge.first + edge.count - 1 and left >= graph.outcomes[index].weight:
                left, index = left - graph.outcomes[index].weight, index + 1
            taken[time, row], child = index, graph.outcomes[index].child
            if graph.nodes[child].edge < 0:
                break
            number = graph.nodes[child].best
