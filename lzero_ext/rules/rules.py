"""The rules as a whole: asked how well they foresaw new steps, and stored."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.rules import features, trees
from lzero_ext.rules.features import Scene, new_scene
from lzero_ext.rules.layout import OBSERVED, OUTCOME, Layout, Part, can_hold
from lzero_ext.rules.trees import NODE, OPTION, Forest, Steps, Verdict, new_dice

_FEW_STAIRS = 4


class Facts(NamedTuple):
    """About the steps that the rules were fitted to. Rewards are in the user's units."""

    steps: int
    blind_losses: tuple[float, float]  # a step's log loss with no rules, for the observation and for the outcome
    usual_reward: float  # the median of the steps that end nothing
    best_end: float | None  # the highest reward at a termination, if only terminations have paid more than 0
    is_graded: bool  # terminations have paid many different amounts, so that a higher one may be possible


@dataclasses.dataclass(frozen=True, eq=False)
class Rules:
    layout: Layout
    forest: Forest
    facts: Facts

    @functools.cached_property
    def scene(self) -> Scene:
        return new_scene(self.layout.planes, self.layout.size, self.forest.nodes)

    @property
    def know_rewards(self) -> bool:
        return len(self.layout.rewards) > 1

    @functools.cached_property
    def pays_by_amount(self) -> bool:
        """Whether the reward follows single numbers, such as a stock, in many stairs.

        Past the last stair a tree is flat, so its search would never want more than has been had. A network goes on.
        """
        planes, (*_, leaves) = self.layout.planes, _reward_nodes(self)
        stairs = np.unique(self.forest.options["effect"][leaves["no"]])
        return len(stairs) > _FEW_STAIRS and (planes["rows"] * planes["columns"])[planes["role"] == OBSERVED].max() == 1

    def state_of(self, stored: np.ndarray, legal: np.ndarray, past: np.ndarray | None) -> np.ndarray | None:
        """None for a value that they have never seen, or if they ask about a past that is not given."""
        if self.layout.remembers and past is None:
            return None
        state = self.layout.states(
            np.ascontiguousarray(stored[None]), legal[None], past if past is None else past[None]
        )[0]
        state[self.layout.present :] = np.minimum(state[self.layout.present :], self.scene.spans)
        return state if state.min() >= 0 else None

    def judge(self, steps: Steps) -> Verdict:
        count = len(steps.actions)
        found = Verdict(np.zeros((count, 3)), np.ones(count, np.bool_), np.zeros(count))
        trees.judge(self.forest, self.scene, new_dice(), steps, self.layout.rewards, found)
        return found

    def tree(self, index: int) -> tuple[int, np.ndarray]:
        """One plane's family and nodes, to grow on from."""
        first, stop = _span(self.forest, index)
        nodes = self.forest.nodes[first:stop].copy()
        is_inner = nodes["yes"] > 0
        nodes["yes"], nodes["no"] = (nodes["yes"] - first) * is_inner, (nodes["no"] - first) * is_inner
        return int(self.forest.families[index]), nodes

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """Plain values, as JSON can hold them."""
        layout, forest = self.layout, self.forest
        return {
            "parts": [[part.start, part.dtype, list(part.shape), list(part.choices)] for part in layout.parts],
            "levels": [levels.tolist() for levels in layout.levels],
            "rewards": layout.rewards.tolist(),
            "has_masks": layout.has_masks,
            "nodes": {name: forest.nodes[name].tolist() for name in NODE.names or () if name != "memo"},
            "options": {name: forest.options[name].tolist() for name in OPTION.names or ()},
            "roots": forest.roots.tolist(),
            "families": forest.families.tolist(),
            "facts": self.facts._asdict() | {"blind_losses": list(self.facts.blind_losses)},
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any], actions: int, stored_bytes: int) -> "Rules":
        """Raises ValueError, TypeError, LookupError or OverflowError if it is malformed."""
        parts = [Part(int(a), str(b), tuple(map(int, c)), tuple(map(int, d))) for a, b, c, d in record["parts"]]  # type: ignore[arg-type]
        levels, rewards = [np.array(x, np.float32) for x in record["levels"]], np.array(record["rewards"], np.float32)
        tables = (_table(record[name], dtype) for name, dtype in (("nodes", NODE), ("options", OPTION)))
        forest = Forest(*tables, *(np.array(record[name], np.int64) for name in ("roots", "families")))
        steps, (observed, outcome), usual, best, is_graded = (record["facts"][name] for name in Facts._fields)
        facts = Facts(
            int(steps), (float(observed), float(outcome)), float(usual), best and float(best), bool(is_graded)
        )
        remembers = features.asks_about_past(forest.nodes)
        rules = cls(Layout(parts, levels, rewards, actions, bool(record["has_masks"]), remembers), forest, facts)
        _check(rules, stored_bytes)
        return rules


def _table(columns: Mapping[str, Sequence[float]], dtype: np.dtype) -> np.ndarray:
    table = np.zeros(len(next(iter(columns.values()), ())), dtype)
    for name in set(dtype.names or ()) - {"memo"}:
        table[name] = columns[name]
    return table


def _check(rules: Rules, stored_bytes: int) -> None:
    """The kernels check no bounds."""
    layout, (nodes, options, roots, families) = rules.layout, rules.forest
    are_parts_sound = all(
        part.dtype in ("uint8", "float32")
        and min(part.start, *part.shape, *part.choices) >= 0
        and len(part.shape) == 4
        and len(part.choices) in (0, part.cells)
        and part.numbers(np.zeros((1, stored_bytes), np.uint8)).size == (sum(part.choices) or part.cells)
        for part in layout.parts
    )
    if not (are_parts_sound and can_hold(layout.parts, layout.actions)):
        raise ValueError("they are for another observation")
    count, is_inner, kind = len(layout.planes), nodes["yes"] != 0, nodes["kind"]
    inner, leaves, own = nodes[is_inner], nodes[~is_inner], np.flatnonzero(is_inner)
    holds = [
        roots.shape == families.shape == (count,),
        all(x.ndim == 1 and 0 < len(x) < 2**15 and np.isfinite(x).all() for x in (*layout.levels, layout.rewards)),
        ((roots >= 0) & (roots < len(nodes))).all() and (np.diff(roots) > 0).all(),
        np.isin(families, (trees.VALUE, trees.ADD, trees.SET, trees.COPY)).all(),
        all(((inner[name] > own) & (inner[name] < len(nodes))).all() for name in ("yes", "no")),
        ((leaves["no"] >= 0) & (leaves["options"] > 0) & (leaves["no"] <= len(options) - leaves["options"])).all(),
        all(((nodes[name] >= 0) & (nodes[name] < 2 * count)).all() for name in ("plane", "other", "anchor_plane")),
        (nodes["dx"][(kind == features.ACTION) | (kind == features.POSITION)] > 0).all(),
        (nodes["dy"][kind == features.ACTION] > 0).all(),
        np.isin(nodes["plane"][kind >= features.AGE], np.flatnonzero(layout.planes["role"] == OBSERVED)).all(),
        all(((x >= 0) & (x <= 1)).all() for x in (options["chance"], nodes["trust"])),
    ]
    if not all(holds) or not _has_known_rewards(rules):
        raise ValueError("their trees are malformed")


def _span(forest: Forest, index: int) -> np.ndarray:
    """Where one plane's nodes start and stop."""
    return np.append(forest.roots, len(forest.nodes))[index : index + 2]


def _reward_nodes(rules: Rules) -> tuple[int, np.ndarray, np.ndarray]:
    """Where the reward's tree stops, its tests and its leaves."""
    first, stop = _span(rules.forest, np.flatnonzero(rules.layout.planes["role"] == OUTCOME)[1])
    nodes = rules.forest.nodes[first:stop]
    return stop, nodes[nodes["yes"] > 0], nodes[nodes["yes"] <= 0]


def _has_known_rewards(rules: Rules) -> bool:
    options, (stop, inner, leaves) = rules.forest.options, _reward_nodes(rules)
    effects = np.concatenate([options["effect"][leaf["no"] :][: leaf["options"]] for leaf in leaves])
    stays_inside = max(inner["yes"].max(initial=0), inner["no"].max(initial=0)) < stop
    return bool(stays_inside and 0 <= effects.min() <= effects.max() < len(rules.layout.rewards))
