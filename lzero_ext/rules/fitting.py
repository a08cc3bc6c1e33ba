"""Fits the rules to steps: a tree for each plane, and the facts about them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_ext.rules import trees
from lzero_ext.rules.candidates import candidates, things_in
from lzero_ext.rules.evidence import weigh
from lzero_ext.rules.features import asks_about_past
from lzero_ext.rules.growing import Grower, Tree, leaf_lengths, stump
from lzero_ext.rules.layout import ENDS, OBSERVED, OUTCOME, Layout
from lzero_ext.rules.rules import Facts, Rules
from lzero_ext.rules.trees import OPTION, Forest, Steps

_FEW_ENDS = 3
_NOISE = 0.001  # of the highest reward. Less than this, on the way, counts as nothing
_RAREST = 1e-4  # a rarer effect is taken for a slip of the tree, and is never sampled


def fit(layout: Layout, steps: Steps, earlier: Rules | None = None, afresh: bool = True) -> Rules:
    """The `earlier` trees grow on where they err. With `afresh`, new ones are tried there too."""
    earlier = earlier if earlier and earlier.layout.is_like(layout) else None
    afresh = afresh or not earlier
    things, evidence, found = things_in(layout, steps), weigh(steps, layout.observed), list[Tree]()
    for index, plane in enumerate(layout.planes):
        if plane["role"] == OUTCOME and not steps.is_known[:, OBSERVED].all() and layout.planes[index - 1]["role"] == 0:
            _fill_in_observations(layout, found, steps)
        grower = Grower(layout, steps, index, functools.partial(candidates, layout, things, index), evidence)
        families = _families(plane)
        family, nodes = earlier.tree(index) if earlier else (families[0], stump())
        family = family if family in families else families[0]
        tried = [grower.extend(family, nodes, afresh)]
        if afresh and not (earlier and tried[0].is_exact and len(tried[0].nodes) == len(nodes)):
            tried += [grower.extend(other, stump(), True) for other in families if other != family]
        found.append(grower.with_all_steps(min(tried, key=lambda tree: tree.length)))
    forest = _forest(found)
    return Rules(
        dataclasses.replace(layout, remembers=asks_about_past(forest.nodes)), forest, _facts(layout, steps, found)
    )


def _families(plane: Any) -> tuple[int, ...]:
    if plane["role"] != OBSERVED:
        return (trees.VALUE,)
    if plane["rows"] * plane["columns"] == 1:
        return trees.ADD, trees.VALUE, *[trees.COPY] * int(plane["levels"] > 2)
    return (trees.SET, trees.ADD, trees.COPY) if plane["levels"] > 2 else (trees.ADD,)


def _fill_in_observations(layout: Layout, observed: Sequence[Tree], steps: Steps) -> None:
    """A finished game shows no board, so how it ended is learnt from the board that the rules predict."""
    idle = Tree(trees.VALUE, stump(), np.ones((1, 1), np.int32), 0)
    forest = _forest([*observed, *[idle] * (len(layout.planes) - len(observed))])
    Rules(layout, forest, Facts(0, (0, 0), 0, None, False)).judge(steps)


def _forest(found: Sequence[Tree]) -> Forest:
    roots, options, parts = np.cumsum([0, *(len(tree.nodes) for tree in found[:-1])]), list[tuple](), []
    for root, tree in zip(roots.tolist(), found, strict=True):
        parts.append(nodes := tree.nodes.copy())
        for node, counts in zip(nodes, tree.counts, strict=True):
            if node["yes"]:
                node["yes"], node["no"] = node["yes"] + root, node["no"] + root
                continue
            total = float(counts.sum())
            effects = np.flatnonzero(counts >= _RAREST * total) if total else np.zeros(1, np.int64)
            effects = effects[np.argsort(-counts[effects], kind="stable")]
            chances = counts[effects] / counts[effects].sum() if total else np.ones(1)
            node["no"], node["options"], node["trust"] = len(options), len(effects), total**2 / (total**2 + 1)
            options += zip(effects.tolist(), chances.tolist(), strict=True)
    return Forest(np.concatenate(parts), np.array(options, OPTION), roots, np.array([tree.family for tree in found]))


def _facts(layout: Layout, steps: Steps, found: Sequence[Tree]) -> Facts:
    blind = np.array([leaf_lengths(tree.counts[:1])[0] for tree in found]) / len(steps.actions)
    observed, outcome = (float(blind[layout.planes["role"] == role].sum()) for role in (OBSERVED, OUTCOME))
    has_ended, rewards = steps.after[:, layout.observed] == ENDS, layout.rewards[steps.after[:, layout.observed + 1]]
    on_the_way = rewards[~has_ended] if not has_ended.all() else np.zeros(1)
    best_end = (
        float(rewards[has_ended].max())
        if has_ended.any() and on_the_way.max() <= _NOISE * max(rewards.max(), 0)
        else None
    )
    is_graded = len(np.unique(rewards[has_ended])) > _FEW_ENDS
    return Facts(len(steps.actions), (observed, outcome), float(np.median(on_the_way)), best_end, is_graded)
