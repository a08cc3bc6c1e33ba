"""A search tree as a few arrays, and the steps that both rules share. Node n is the one that simulation n adds.

A node's edges lie in a row of slots: up to A at the root, and up to I at any other. Only legal actions get one, and
below the root the I likeliest. Sampled actions are drawn for each node, and known by their slots.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.jit import kernel_inline
from lzero_ext.model.actions import actions_of
from lzero_ext.model.network import Network
from lzero_ext.model.own_network import WithQHeads


def record(integers: str, floats: str) -> np.dtype:
    fields = [(name, np.float32) for name in floats.split()] + [(name, np.int32) for name in integers.split()]
    return np.dtype(fields, align=True)


# `visits` and `value_sum` include the network's own estimate, `raw_value`. `q` is that of the edge into the node.
# `slot` is that edge's place among the parent's, and `width` the number of its own.
# `trust` is the share of what is found below it that counts, for a model with Q heads. Values are those of the
# player to move, so the `discount` into a node is negative where the turn passes.
NODE = record("parent slot depth visits width", "raw_value value_sum prefix reward q trust discount")
# `child` is 0 until the edge is expanded. `score` is scratch space.
# `learnt_q` is from the Q heads, and is read only at the root. A sampled action gets it when it is expanded.
EDGE = record("action child", "logit prior score learnt_q")
# Gumbel's root slots, best first.
CANDIDATE = record("slot", "gumbel")
# The edge chosen for this simulation, the bounds on Q, and the state of sequential halving.
ROOT = record("leaf slot considered survivors turn phase_length", "q_low q_high")


class Trees(NamedTuple):
    nodes: np.ndarray  # [B, S + 1] NODE
    edges: np.ndarray  # [B, A + S · I] EDGE
    candidates: np.ndarray  # [B, A] CANDIDATE
    roots: np.ndarray  # [B] ROOT
    samples: np.ndarray  # [B, A + S · I, F] each node's sampled actions; until it is opened, their noise
    parts: np.ndarray  # the `parts` of the kind of action


def slot_counts(settings: PolicySettings) -> tuple[int, int]:
    """A and I"""
    if settings.model.samples_actions:
        return settings.num_sampled_actions, settings.num_inner_sampled_actions
    count, knows_masks = settings.model.action_space_size or 0, settings.uses_simulator or settings.model.learns_rules
    return count, count if knows_masks else min(count, settings.max_inner_actions)


def first_blind_slot(settings: PolicySettings) -> int:
    """The root's last slots ignore the policy. Without them, one that has run into a bound never finds its way back."""
    return max(1, round(settings.num_sampled_actions * (1 - settings.blind_sample_share)))


def new_trees(batch: int, settings: PolicySettings) -> Trees:
    simulations, (slots, inner), actions = settings.num_simulations, slot_counts(settings), actions_of(settings.model)
    return Trees(
        np.zeros((batch, simulations + 1), NODE),
        np.zeros((batch, slots + simulations * inner), EDGE),
        np.zeros((batch, slots), CANDIDATE),
        np.zeros(batch, ROOT),
        np.zeros((batch, slots + simulations * inner, actions.vector_size), np.float32),
        actions.parts,
    )


def new_rule(settings: PolicySettings) -> np.ndarray:
    """The search's settings as kernels take them: one record."""
    slots, inner = slot_counts(settings)
    integers = {"gumbel": settings.search == "gumbel", "simulations": settings.num_simulations, "inner_slots": inner}
    integers |= {"horizon": settings.prefix_horizon, "first_blind_slot": first_blind_slot(settings)}
    integers["max_considered"] = slots if settings.model.samples_actions else settings.max_num_considered_actions
    integers |= {"improves": settings.backup == "improved", "has_q": settings.model.num_q_heads > 0}
    integers["lists_q"] = integers["has_q"] and not settings.model.samples_actions
    floats = {"discount": settings.discount_factor, "logit_scale": 1 / settings.prior_temperature}
    floats |= {"min_range": settings.value_delta_max, "noise_weight": settings.root_noise_weight}
    floats |= {"c_visit": settings.gumbel_visit_offset, "c_scale": settings.gumbel_value_scale}
    floats |= {"search_weight": settings.search_weight}
    floats |= {"c_init": settings.pb_c_init, "c_base": settings.pb_c_base}
    return np.array([(*floats.values(), *integers.values())], record(" ".join(integers), " ".join(floats)))


def adapt_rule(rule: np.ndarray, network: Network, settings: PolicySettings) -> None:
    """To what the network has learnt so far."""
    if isinstance(network.model, WithQHeads):
        rule["has_q"] = bool(network.model.has_learnt_q())
        rule["lists_q"] = rule["has_q"] * (not settings.model.samples_actions)
    rule["first_blind_slot"] = settings.num_sampled_actions if network.closeness else first_blind_slot(settings)


@kernel_inline
def first_slot(rule: Any, trees: Trees, index: int) -> int:
    """Where node `index` has its edges, and its samples."""
    return trees.candidates.shape[1] + (index - 1) * rule.inner_slots if index else 0


@kernel_inline
def slots_of(rule: Any, trees: Trees, row: int, index: int) -> slice:
    first = first_slot(rule, trees, index)
    return slice(first, first + trees.nodes[row, index].width)


@kernel_inline
def visits_of(nodes: np.ndarray, edge: Any) -> int:
    return nodes[np.uintp(edge.child)].visits if edge.child else 0


@kernel_inline
def open_edge(rule: Any, edge: Any, action: int, logit: float) -> None:
    edge.action, edge.child, edge.logit = action, 0, max(logit, np.float32(-1e9)) * rule.logit_scale


@kernel_inline
def open_legal(rule: Any, slots: np.ndarray, logits: np.ndarray, legal: np.ndarray) -> int:
    """Returns how many edges there are."""
    width = 0
    open_edge(rule, slots[0], 0, logits[0])  # a node is never without one
    for a in range(len(legal)):
        if legal[a]:
            open_edge(rule, slots[width], a, logits[a])
            width += 1
    return max(width, 1)


@kernel_inline
def open_likeliest(rule: Any, slots: np.ndarray, logits: np.ndarray) -> int:
    """As many as there are slots for. A world that knows its masks gives −inf for an illegal action."""
    width, weakest, bar = 0, 0, np.float32(-np.inf)
    open_edge(rule, slots[0], 0, logits[0])
    for a in range(len(logits)):
        if logits[a] <= bar:
            continue
        open_edge(rule, slots[width if width < len(slots) else weakest], a, logits[a])
        width = min(width + 1, len(slots))
        if width == len(slots) and a + 1 < len(logits):
            for slot in range(width):
                weakest = slot if slots[slot].logit < slots[weakest].logit else weakest
            bar = logits[slots[weakest].action]
    return max(width, 1)


@kernel_inline
def softmax_scores(edges: np.ndarray) -> None:
    peak, mass = np.float32(-np.inf), np.float32(0)
    for a in range(len(edges)):
        peak = max(peak, edges[a].score)
    for a in range(len(edges)):
        edges[a].score = math.exp(edges[a].score - peak)
        mass += edges[a].score
    for a in range(len(edges)):
        edges[a].score /= mass


@kernel_inline
def set_priors(edges: np.ndarray) -> None:
    for a in range(len(edges)):
        edges[a].score = edges[a].logit
    softmax_scores(edges)
    for a in range(len(edges)):
        edges[a].prior = edges[a].score


@kernel_inline
def best_scored(edges: np.ndarray) -> int:
    """The first slot with the highest score."""
    best = 0
    for a in range(1, len(edges)):
        if edges[a].score > edges[best].score:
            best = a
    return best


@kernel_inline
def prefix_resets_at(rule: Any, node: Any) -> bool:
    """Whether this node's children start a new value prefix, with a fresh LSTM state."""
    return node.depth % rule.horizon == 0
