"""A world of copies of the real environments. The network gives only the policy and the values."""

import collections
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.history import History
from lzero_ext.search.world import LatentWorld, Root, State, Step


class Outcome(NamedTuple):
    frame: np.ndarray  # the encoded observation
    legal: np.ndarray
    reward: float
    sign: int  # as in `Step`
    is_over: bool  # by termination or truncation
    observation: Any  # the environment's own


class Simulator(Protocol):
    """Plays in one copy at a time."""

    def snapshot(self) -> Any:
        """Of the live environment."""

    def reseed(self, seed: int) -> None:
        """All the randomness that copies draw from, the global generators included."""

    def enter(self, snapshot: Any) -> None:
        """Make a new copy."""

    def step(self, action: Any) -> Outcome: ...

    def save(self) -> Any:
        """A snapshot of the copy."""


class Rollout(NamedTuple):
    row: int
    stacks: list[np.ndarray]  # the stored observations, one more than the steps
    actions: list[np.ndarray]
    outcomes: list[Outcome]


@dataclasses.dataclass
class Copies:
    """What a search in the simulator needs beside the observations."""

    simulators: Sequence[Simulator]  # one for each row
    reward_scale: float
    history: History
    steps: int = 0  # that have been taken in them
    rollouts: list[Rollout] = dataclasses.field(default_factory=list)

    def advance(self, row: int, stack: np.ndarray, action: np.ndarray) -> tuple[Outcome, np.ndarray]:
        """One step in a row's copy, and the stored observation after it."""
        outcome = self.simulators[row].step(action)
        self.steps += 1
        return outcome, self.history.after(stack[None], [action], outcome.frame[None])[0]


class _Node(NamedTuple):
    row: int
    stack: np.ndarray  # the stored observation
    snapshot: Any  # None once the episode is over


class SimulatorWorld:
    """For one search. A state is a node's number.

    With `rollouts`, a step goes on for a while by the agent's own choices, and the nth try of every action meets the
    same randomness, so that luck cancels in their comparison.
    """

    def __init__(self, latent: LatentWorld, settings: PolicySettings, copies: Copies, salt: np.ndarray) -> None:
        """`salt` [B, ...] decides the randomness, together with the observations."""
        self.network, self._latent, self._copies, self._simulators = latent.network, latent, copies, copies.simulators
        self._discount, self._salt, self._nodes = settings.discount_factor, salt, list[_Node]()
        self._has_chance, self._tries = settings.rolls_out, collections.Counter[tuple]()
        self._rollout_steps = settings.rollout_steps

    def root(self, observations: Tensor) -> Root:
        stacks, self._seeds = observations.cpu().numpy(), list[int]()
        first = len(self._nodes)
        for row, (simulator, stack) in enumerate(zip(self._simulators, stacks, strict=True)):
            self._seeds.append(zlib.crc32(self._salt[row].tobytes(), zlib.crc32(stack.tobytes())))
            self._nodes.append(_Node(row, stack, simulator.snapshot()))
            simulator.reseed(self._seeds[row])
        judged = map(torch.from_numpy, self._latent.leaves(stacks))
        return Root._make([*judged, (torch.arange(first, len(self._nodes)),)])

    def step(self, state: State, action: Tensor) -> Step:
        numbers, actions = state[0].numpy().copy(), action.cpu().numpy()
        stacks = np.stack([self._nodes[number].stack for number in numbers])
        rewards, signs, weights = np.zeros((3, len(numbers)), np.float32)
        legal = np.ones((len(numbers), self.network.actions.size), np.bool_)
        was_over = np.array([self._nodes[number].snapshot is None for number in numbers])
        for i, (number, taken) in enumerate(zip(numbers.tolist(), actions, strict=True)):
            if was_over[i]:
                continue
            if self._has_chance:
                rewards[i], weights[i], stacks[i] = self._roll_out(number, taken)
                signs[i] = 1
                continue
            row, stack, snapshot = self._nodes[number]
            self._simulators[row].enter(snapshot)
            outcome, stacks[i] = self._copies.advance(row, stack, taken)
            rewards[i], signs[i], weights[i], legal[i] = outcome.reward, outcome.sign, 1, outcome.legal
            numbers[i] = len(self._nodes)
            self._nodes.append(_Node(row, stacks[i].copy(), None if outcome.is_over else self._simulators[row].save()))
        values, logits, _ = self._latent.leaves(stacks)
        rewards /= self._copies.reward_scale
        # Past a truncation the value stays as it is. Past a termination, the sign before has made it 0.
        rewards[was_over], signs[was_over], weights[was_over] = (1 - self._discount) * values[was_over], 1, 1
        values *= weights
        if not legal.all():
            logits[~legal] = -np.inf
        outputs = rewards, values, np.ones_like(values), signs, values, logits
        return Step._make([*map(torch.from_numpy, outputs), (torch.from_numpy(numbers),)])

    def start_try(self, number: int, count: int) -> np.ndarray:
        """Enter a node with the randomness of that try, and return its stored observation."""
        row, stack, snapshot = self._nodes[number]
        self._simulators[row].reseed((self._seeds[row] + 0x9E3779B1 * count) % 2**32)
        self._simulators[row].enter(snapshot)
        return stack

    def _roll_out(self, number: int, action: np.ndarray) -> tuple[float, float, np.ndarray]:
        """The discounted rewards, the last value's weight beyond one step's discount, and the last observation."""
        self._tries[key := (number, action.tobytes())] += 1
        row, stack, total, weight = self._nodes[number].row, self.start_try(number, self._tries[key]), 0.0, 1.0
        self._copies.rollouts.append(played := Rollout(row, [stack], [], []))
        for step in range(1, self._rollout_steps + 1):
            outcome, stack = self._copies.advance(row, stack, action)
            played.stacks.append(stack)
            played.actions.append(np.array(action))
            played.outcomes.append(outcome)
            total, weight = total + weight * outcome.reward, weight * self._discount * outcome.sign
            if outcome.is_over or step == self._rollout_steps:
                break
            action = self._latent.greedy(stack, outcome.legal)
        return total, weight / self._discount, stack


class CopiesAsGraph:
    """One row's copies as an `ObservedWorld`, for an environment without chance."""

    def __init__(self, copies: Copies, row: int, stack: np.ndarray, legal: np.ndarray) -> None:
        self._copies, self._row, self._simulator = copies, row, copies.simulators[row]
        self._snapshots, self._stacks, self._masks = [self._simulator.snapshot()], [stack], [legal]
        self._numbers = {(stack.tobytes(), False): 0}
        self._simulator.reseed(zlib.crc32(stack.tobytes()))

    @property
    def size(self) -> int:
        return len(self._stacks)

    def step_along(self, edges: np.ndarray, first_edge: int, outcomes: np.ndarray) -> int:
        for i, (node, action) in enumerate(zip(edges["node"].tolist(), edges["action"].astype(np.int64), strict=True)):
            self._simulator.enter(self._snapshots[node])
            outcome, stack = self._copies.advance(self._row, self._stacks[node], action)
            if (child := self._numbers.setdefault((stack.tobytes(), outcome.is_over), self.size)) == self.size:
                self._snapshots.append(None if outcome.is_over else self._simulator.save())
                self._stacks.append(stack)
                self._masks.append(outcome.legal & (not outcome.is_over))
            outcomes[i] = 1, outcome.reward / self._copies.reward_scale, outcome.sign, 1, first_edge + i, child
        return len(edges)

    def seen_at(self, nodes: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        numbers = range(self.size)[nodes] if isinstance(nodes, slice) else nodes.tolist()
        stacks, masks = (
            np.array([column[n] for n in numbers], column[0].dtype).reshape(-1, len(column[0]))
            for column in (self._stacks, self._masks)
        )
        return stacks, masks
