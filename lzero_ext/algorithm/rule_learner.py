"""Tests the rules on each new step, and now and then fits them to the replay data."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_ext.algorithm.rule_planner import RulePlanner
from lzero_ext.messages import logger
from lzero_ext.replay import ReplayBuffer, Transitions
from lzero_ext.resumable import Resumable
from lzero_ext.rules.fitting import fit
from lzero_ext.rules.layout import ENDS, MOST_LEVELS, TURN_PASSES, Layout, Part, can_hold, levels_in, reward_levels
from lzero_ext.rules.past import NEW_EPISODE, blank_pasts, remember
from lzero_ext.rules.trees import Steps

Clocks = Sequence[tuple[int, float]]  # see `TimeLimit`

_FIRST_FIT, _SHORTEST_WAIT, _TOLD_AT = 256, 64, 3000  # in steps
_MOST_STEPS, _MOST_CELLS = 100_000, 30_000_000  # a fit reads the newest so many
_NEAR_REWARD = 0.25  # of the largest one. A search needs only their mean, so some noise does no harm
_REPEATS = 4  # values are discrete if they have come this often, on average
# A fit is due when the steps have grown by a share: to mend a mistake in rules that are nearly exact, to grow new
# trees, and to try again where the rules are of no use or have made no mistake.
_TO_MEND, _TO_REGROW, _TO_RETRY = 0.1, 0.5, 3.0
_NEARLY_EXACT, _HOPELESS, _FAIR_TRIAL = 0.95, 0.5, 1000


class RuleLearner(Resumable):
    saved = ("_steps", "_fitted_at", "_regrown_at", "_has_erred", "_is_discrete", "_was_ready", "_pasts")

    def __init__(self, planner: RulePlanner, parts: Sequence[Part]) -> None:
        self._planner, self._parts = planner, parts
        self._is_discrete = True  # as far as is known
        self._is_on = planner.is_wanted and can_hold(parts, planner.actions)
        self._steps = self._fitted_at = self._regrown_at = 0
        self._has_erred = self._was_ready = False
        self._pasts: dict[int, np.ndarray] = {}  # of each environment's running episode

    def take_in(self, new: Transitions, replay: ReplayBuffer, has_masks: bool, clocks: Clocks) -> None:
        """The buffer has the `new` steps already."""
        if not (self._is_on and self._is_discrete):
            return
        self._steps, planner = self._steps + len(new.action), self._planner
        if rules := planner.rules:
            steps = _as_steps(rules.layout, new, clocks, self._pasts if rules.layout.remembers else None)
            losses, is_exact, expected = rules.judge(steps)
            is_exact &= abs(expected - new.reward) <= _NEAR_REWARD * abs(rules.layout.rewards).max()
            is_exact &= (steps.before.min(1) >= 0) & (steps.after.min(1) >= 0)
            planner.trust.note(is_exact, losses[:, :2], rules.facts)
            self._has_erred |= not is_exact.all() or has_masks  # a new step does not show the next mask
        if self._is_due():
            self._fit(replay, has_masks, clocks)
        if planner.is_ready != self._was_ready:
            self._was_ready = planner.is_ready
            news = "can be trusted, and the search plans in them" if self._was_ready else "are no longer planned in"
            logger.info(f"After {self._steps:,} steps the learnt rules {news}.")
        elif rules and not planner.is_ready and self._steps - len(new.action) < _TOLD_AT <= self._steps:
            logger.info("The learnt rules leave too much open, so the search stays in the latent model for now.")

    def _is_due(self) -> bool:
        rules, trust, share = self._planner.rules, self._planner.trust, _TO_REGROW
        is_useless = (trust.exact if self._planner.is_game else trust.value) < _HOPELESS or (
            rules and rules.pays_by_amount
        )
        if rules and (not self._has_erred or (is_useless and self._steps > _FAIR_TRIAL)):
            share = _TO_RETRY
        elif trust.exact > _NEARLY_EXACT:
            share = _TO_MEND
        return self._steps >= max(self._fitted_at + max(share * self._fitted_at, _SHORTEST_WAIT), _FIRST_FIT)

    def _fit(self, replay: ReplayBuffer, has_masks: bool, clocks: Clocks) -> None:
        planner, self._fitted_at = self._planner, self._steps
        most = min(_MOST_STEPS, _MOST_CELLS // sum(part.cells for part in self._parts))
        if planner.rules and planner.trust.is_enough and min(len(replay), most) < 0.9 * planner.rules.facts.steps:
            return  # they were loaded, and know more than this run has seen
        data = _newest(replay, most)
        seen = data.next_observation[_shows_result(data)]
        levels = [np.union1d(levels_in(part, data.observation), levels_in(part, seen)) for part in self._parts]
        counts = [(len(each), part) for each, part in zip(levels, self._parts, strict=True) if not part.choices]
        if any(count > MOST_LEVELS for count, _ in counts):
            self._is_discrete = False
            if planner.rules:
                logger.info(f"The observation has now had over {MOST_LEVELS} different values, so it gets no rules.")
            planner.use(None)
        elif all(count * _REPEATS <= len(data.action) * part.cells for count, part in counts):
            layout = Layout(
                self._parts, levels, reward_levels(data.reward), planner.actions, has_masks, planner.may_lack_memory
            )
            afresh = self._steps >= (1 + _TO_REGROW) * self._regrown_at
            steps = _as_steps(layout, data, clocks, {} if layout.remembers else None, in_order=True)
            planner.use(fit(layout, steps, planner.rules, afresh))
            self._regrown_at, self._has_erred = self._steps if afresh else self._regrown_at, False


def _newest(replay: ReplayBuffer, count: int) -> Any:
    pieces, held = collections.deque[Transitions](), 0
    for piece in replay.transitions():
        pieces.append(piece)
        held += len(piece.action)
        while held - len(pieces[0].action) >= count:
            held -= len(pieces.popleft().action)
    return Transitions.join(pieces).select(slice(-count, None))


def _shows_result(steps: Any) -> np.ndarray:
    """A finished game shows no board."""
    return ~(steps.terminated & hasattr(steps, "turn_passed"))


def _as_steps(
    layout: Layout, given: Any, clocks: Clocks, running: dict[int, np.ndarray] | None, in_order: bool = False
) -> Steps:
    """If they are `in_order`, each step's next mask is that of the following one. See `_pasts_of`."""
    has_ended = given.terminated.copy()
    for index, value in clocks:
        has_ended |= given.next_observation[:, index] == value
    after = layout.states(given.next_observation, np.roll(given.legal, -1, 0) if in_order else None)
    after[:, layout.observed] = np.where(has_ended, ENDS, TURN_PASSES * getattr(given, "turn_passed", 0))
    after[:, layout.observed + 1] = layout.reward_cells(given.reward)
    is_known = np.ones((len(after), 3), np.bool_)
    is_known[:, 0], is_known[:, 2] = _shows_result(given), in_order & ~(given.terminated | given.truncated)
    before = layout.states(given.observation, given.legal, None if running is None else _pasts_of(given, running))
    return Steps(before, np.ascontiguousarray(given.action), after, is_known)


def _pasts_of(steps: Any, running: dict[int, np.ndarray]) -> np.ndarray:
    """It keeps each environment's latest in `running`."""
    (envs, rows), blank = np.unique(steps.env_id, return_inverse=True), blank_pasts(steps.observation[:1])[0]
    pasts = np.array([running.get(env, blank) for env in envs.tolist()])
    actions = np.where(steps.terminated | steps.truncated, NEW_EPISODE, steps.action)
    found = remember(pasts, rows, steps.observation, actions, steps.next_observation)
    running.update(zip(envs.tolist(), pasts, strict=True))
    return found
