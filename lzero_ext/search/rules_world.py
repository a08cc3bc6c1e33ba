"""The learnt rules as a world: for the graph search, and as a simulator in which to imagine."""

import zlib
from typing import Any

import numpy as np

from lzero_ext.fast.jit import as_int, kernel, kernel_inline, kernel_part
from lzero_ext.rules import trees
from lzero_ext.rules.features import Scene
from lzero_ext.rules.layout import ENDS, GOES_ON, TURN_PASSES
from lzero_ext.rules.rules import Rules
from lzero_ext.rules.trees import Dice, Forest, mean_reward, mixed, next_choices, predict
from lzero_ext.search.graph import MOST_DRAWS, OUTCOME, with_room
from lzero_ext.search.imagination import TRIES
from lzero_ext.search.simulator_world import Outcome

_SIGNS = {GOES_ON: 1, ENDS: 0, TURN_PASSES: -1}
_FEW_WAYS = 4  # so many outcomes are listed even far from the root, where there is no time for samples
_NEARLY_SURE, _LIKELY = 0.995, 0.5


class RulesWorld:
    """For one search. Where a step has few outcomes, it lists them with their chances, and otherwise it samples."""

    def __init__(self, rules: Rules, stored: np.ndarray, state: np.ndarray, scale: float) -> None:
        """The root's observation [size] is given as it is stored, and as a state. `scale` is the rewards'."""
        self._rules, self._like, self._dice, self.size = rules, stored, trees.new_dice(), 1
        self._rewards = rules.layout.rewards / np.float32(scale)
        # Each node's seed decides what all of its actions meet, so that luck cancels in their comparison.
        self._states, self._seeds = state[None], np.array([zlib.crc32(state.tobytes())], np.uint64)

    def step_along(self, edges: np.ndarray, first_edge: int, outcomes: np.ndarray, seed: int = 0) -> int:
        """With a `seed`, each edge gets one fair sample that is independent of all others."""
        if len(self._states) < (rows := self.size + MOST_DRAWS * len(edges)):
            self._states, self._seeds = with_room(self._states, rows), with_room(self._seeds, rows)
            self._places = np.zeros(2 << len(self._states).bit_length(), np.int32)  # a hash table of 1 + each number
            _index((self._states, self._seeds, self._places), self.size)
        table, about = (self._states, self._seeds, self._places), (self._rewards, self._rules.layout.observed, seed)
        rules = self._rules.forest, self._rules.scene, self._dice
        count, self.size = _step_along(*rules, table, about, edges, first_edge, outcomes, self.size)
        return count

    def sample(self, edges: np.ndarray, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A new outcome for each edge of these numbers. Its child need not be in the graph."""
        outcomes = np.empty(len(numbers), OUTCOME)
        self.step_along(edges[numbers], 0, outcomes, int(rng.integers(1, 2**62)))
        outcomes["edge"] = numbers
        return outcomes

    def seen_at(self, nodes: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        states, layout = self._states[nodes], self._rules.layout
        return layout.stored(states, self._like), layout.legal(states) & (states[:, layout.observed, None] != ENDS)

    def states_at(self, nodes: np.ndarray) -> np.ndarray:
        return self._states[nodes]


class RulesSimulator:
    """A `Simulator` whose live environment is in this state. Its observations are as they are stored."""

    def __init__(self, rules: Rules, stored: np.ndarray, state: np.ndarray) -> None:
        self._rules, self._like, self._first, self._dice = rules, stored, state, trees.new_dice()
        self._dice.throw["draws"], self._dice.throw["draws_reward"] = TRIES, True

    def snapshot(self) -> np.ndarray:
        return self._first

    def reseed(self, seed: int) -> None:
        """Each try takes the next of an even spread of samples, so that their mean is nearly exact."""
        self._dice.throw["draw"] += 1

    def enter(self, snapshot: np.ndarray) -> None:
        self._state, self._dice.throw["seed"] = snapshot, 0

    def save(self) -> np.ndarray:
        return self._state

    def step(self, action: Any) -> Outcome:
        rules, layout = self._rules, self._rules.layout
        self._dice.throw["seed"] += np.uint64(1)
        trees.step(rules.forest, rules.scene, self._dice, self._state, int(action))
        self._state = rules.scene.cells[layout.size :].copy()
        (ending, reward), frame = self._state[layout.observed :][:2], layout.stored(self._state[None], self._like)[0]
        legal = np.ones(layout.actions, np.bool_)  # a predicted mask is no ground to refuse an action
        return Outcome(frame, legal, float(layout.rewards[reward]), _SIGNS[ending], ending == ENDS, frame)


@kernel
def _step_along(
    forest: Forest,
    scene: Scene,
    dice: Dice,
    table: tuple,
    about: tuple,
    edges: np.ndarray,
    first_edge: int,
    outcomes: np.ndarray,
    size: int,
) -> tuple[int, int]:
    """Returns the count of outcomes, and that of all the states."""
    (states, seeds, _), (rewards, observed, seed), throw, count = table, about, dice.throw[0], 0
    for i in range(len(edges)):
        edge, first, is_listed = edges[i], count, False
        throw.seed, throw.draws, throw.fixed = seeds[edge.node], 0, 0
        if seed:
            throw.seed, throw.draws, edge.draws = mixed(np.uint64(seed), i), 1, 1
        for draw in range(MOST_DRAWS):
            throw.draw = draw
            predict(forest, scene, dice, states[edge.node], as_int(edge.action))
            if not (draw or seed):
                most = MOST_DRAWS if edge.draws > 1 else _FEW_WAYS if throw.chance < _NEARLY_SURE else 1
                is_listed, edge.is_rough = throw.ways <= most, throw.ways > most
                # A single sample would let the search build on luck, so the likeliest outcome stands in if it can.
                if edge.is_rough and (edge.draws > 1 or throw.chance < _LIKELY):
                    throw.draws = edge.draws
                    predict(forest, scene, dice, states[edge.node], as_int(edge.action))
            outcome, count = outcomes[count], count + 1
            outcome.edge, outcome.trust = first_edge + i, throw.trust
            outcome.weight = throw.chance if is_listed else 1 / edge.draws
            outcome.reward = mean_reward(forest, throw.leaf, rewards)
            _read_outcome(scene, table, observed, outcome, size)
            if outcome.child == size:
                seeds[size], size = mixed(throw.seed, draw), size + 1
            for earlier in outcomes[first : count - 1]:  # a node's reach is from the first outcome that leads to it
                if earlier.child == outcome.child and earlier.reward == outcome.reward and earlier.sign == outcome.sign:
                    earlier.weight, outcome.weight = earlier.weight + outcome.weight, 0
            if (is_listed and not next_choices(dice)) or (not is_listed and draw + 1 == edge.draws):
                break
    return count, size


@kernel
def _index(table: tuple, size: int) -> None:
    for number in range(size):
        _number_of(table, table[0][number], number)


@kernel_inline
def _read_outcome(scene: Scene, table: tuple, observed: int, outcome: Any, size: int) -> None:
    state = scene.cells[len(scene.cells) // 2 :]
    ending = state[observed]
    outcome.sign = as_int(ending == GOES_ON) - as_int(ending == TURN_PASSES)
    state[observed], state[observed + 1] = ENDS if ending == ENDS else GOES_ON, 0  # how it was reached makes no state
    outcome.child = _number_of(table, state, size)


@kernel_part
def _number_of(table: tuple, state: np.ndarray, size: int) -> int:
    """A new state is stored, under the number `size`."""
    (states, _, places), code = table, np.uint32(0)
    for i in range(len(state)):
        spread = np.uint32(np.uint32(i + 1) * np.uint32(0x9E3779B1))
        code = np.uint32(code + np.uint32(state[i]) * np.uint32(spread ^ np.uint32(spread >> np.uint32(15))))
    place = as_int(mixed(np.uint64(code), as_int(0)) & np.uint64(len(places) - 1))
    while places[place]:
        known, difference = states[places[place] - 1], 0
        for i in range(len(state)):
            difference |= known[i] ^ state[i]
        if not difference:
            return places[place] - 1
        place = (place + 1) & (len(places) - 1)
    for i in range(len(state)):
        states[size, i] = state[i]
    places[place] = size + 1
    return size
