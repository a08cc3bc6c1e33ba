"""What a search plans in. It sees a world only through `root` and `step`, as in mctx. Values are in scaled rewards."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from lzero_ext.fast.program import Program
from lzero_ext.model.actions import Continuous
from lzero_ext.model.board_model import BoardModel
from lzero_ext.model.network import Network, rows_per_pass
from lzero_ext.model.own_network import WithQHeads

_OUT_OF_REACH, _ILLEGAL = 60.0, 100.0  # in logits: more than any Q can make up for
_MOST_ERRORS = 4  # of Q's usual one: how far it may lead an imagined state's value away from the value head's

State = tuple[Tensor, ...]  # each [B, ...]: the latent, and then any memory of the value prefix


class Root(NamedTuple):
    value: Tensor  # [B]
    logits: Tensor  # [B, P] the policy's outputs
    listed_q: Tensor  # [B, A] from the Q heads; [B, 0] if there are none, or if the actions are sampled
    state: State


class Step(NamedTuple):
    prefix: Tensor  # [B] the sum of rewards since the memory was reset
    learnt_q: Tensor  # [B] the Q heads' value of a sampled action
    trust: Tensor  # [B] the share of what is found below the new state that counts
    sign: Tensor  # [B] −1 where the turn passes to the other player, 0 where the game ends, and otherwise 1
    value: Tensor  # [B]
    logits: Tensor  # [B, P]
    state: State


class World(Protocol):
    def root(self, observations: Tensor) -> Root:
        """From stored observations [B, size]."""

    def step(self, state: State, action: Tensor) -> Step:
        """With int64 actions [B], or sampled ones [B, F]."""


class LatentWorld:
    """The learnt model. With `values_by_q`, a continuous policy's new states are valued by the Q heads."""

    def __init__(self, network: Network, values_by_q: bool = False) -> None:
        self.network, self.values_by_q = network, values_by_q

    @torch.no_grad()
    def root(self, observations: Tensor) -> Root:
        network = self.network
        output = network.model.initial_inference(network.as_input(observations))
        listed_q = output.latent_state.flatten(1)[:, :0]
        if network.has_q and not network.actions.vector_size:
            worth, advantages = network.model.q_heads.table(output.latent_state)
            listed_q = (worth[..., None] + advantages).mean(0)
        return Root(network.supports.value.decode(output.value), self._logits(output), listed_q, _state_of(output))

    @torch.no_grad()
    def step(self, state: State, action: Tensor) -> Step:
        (latent, *memory), network, model = state, self.network, self.network.model
        output = model.recurrent_inference(latent, tuple(x.transpose(0, 1).contiguous() for x in memory), action)
        value, after = network.supports.value.decode(output.value), output.latent_state
        value = self._value_by_q(value, output) if self.values_by_q else value
        logits = self._logits(output)
        if isinstance(model, BoardModel):  # the search has a mask only at its root
            logits = logits - _ILLEGAL * model.barred(after)
        asks_q = network.has_q and network.actions.vector_size
        return Step(
            prefix=network.supports.reward.decode(output.value_prefix),
            learnt_q=model.q_heads(latent, action, after).mean(0) if asks_q else value,
            trust=model.q_heads.trust(after) if network.has_q else value,
            sign=self.sign(after),
            value=value,
            logits=logits,
            state=_state_of(output),
        )

    def sign(self, latent: Tensor) -> Tensor:
        """`Step.sign`, from the predicted latents."""
        model = self.network.model
        if not self.network.has_two_players:
            return latent.new_ones(latent.shape[0], dtype=torch.float32)
        sign = 2 * (model.turn_sign(latent) > 0).float() - 1
        return sign * model.goes_on(latent) if isinstance(model, BoardModel) else sign

    def roots(self, observations: np.ndarray) -> np.ndarray:
        """`root`, compiled if it can be: the value, the logits, the latent and `listed_q`, side by side."""
        found = self.network.over_rows(self._root_rows, observations, rows_per_pass(len(observations)))
        return self._root_rows(self.network.to_device(observations))[0].cpu().numpy() if found is None else found

    def leaves(self, observations: np.ndarray, rows: int | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a world that has real observations below the root: their values, logits and `listed_q`.

        Each number of `rows` in a pass is a program of its own.
        """
        network, size = self.network, self.network.actions.policy_size
        if not len(observations):  # not every model takes an empty batch
            return np.empty(0, np.float32), np.empty((0, size), np.float32), np.empty((0, size), np.float32)
        function = self._leaf_rows_by_q if self.values_by_q else self._leaf_rows
        if (found := network.over_rows(function, observations, rows or rows_per_pass(len(observations)))) is None:
            found = function(network.to_device(observations))[0].cpu().numpy()
        return found[:, 0].copy(), found[:, 1 : 1 + size].copy(), found[:, 1 + size :].copy()

    def greedy(self, observation: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """The action for one observation [size] without a search: the best by Q, or else the policy's mode."""
        (_, logits, listed_q), actions = self.leaves(observation[None]), self.network.actions
        return actions.likeliest(listed_q if listed_q.size and not self.network.closeness else logits, legal[None])[0]

    def step_program(self, rows: int, thread: int = 0) -> Program | None:
        """`step` for this many rows, if it can be compiled. Each thread needs its own."""
        if not (self.network.compiler and self.network.fuses_search):
            return None
        key = "step", rows, thread, bool(self.network.closeness), self.values_by_q
        return self.network.compiler.program(key, self._flat_step, partial(self._step_inputs, rows), alone=True)

    def _root_rows(self, observations: Tensor) -> list[Tensor]:
        root = self.root(observations)
        return [torch.cat([root.value[:, None], root.logits, root.state[0].flatten(1), root.listed_q], 1).float()]

    def _leaf_rows(self, observations: Tensor) -> list[Tensor]:
        root = self.root(observations)
        return [torch.cat([root.value[:, None], root.logits, root.listed_q], 1).float()]

    @torch.no_grad()
    def _leaf_rows_by_q(self, observations: Tensor) -> list[Tensor]:
        output = self.network.model.initial_inference(self.network.as_input(observations))
        value = self._value_by_q(self.network.supports.value.decode(output.value), output)
        return [torch.cat([value[:, None], output.policy_logits], 1).float()]

    def _flat_step(self, action: Tensor, *state: Tensor) -> list[Any]:
        step = self.step(state, action)
        return [*step[:-1], *step.state]

    def _step_inputs(self, rows: int) -> list[Tensor]:
        state = self.root(torch.zeros(1, self.network.stored_size, dtype=torch.uint8)).state
        return [self.network.actions.blank(rows), *(torch.zeros(rows, *part.shape[1:]) for part in state)]

    def _logits(self, output: Any) -> Tensor:
        """After logs, no chance is left for the choices that they say nothing about."""
        closeness, actions = self.network.closeness, self.network.actions
        if not closeness or isinstance(actions, Continuous):
            return output.policy_logits
        return output.policy_logits - _OUT_OF_REACH * closeness.unlogged(output.policy_logits, actions)

    def _value_by_q(self, value: Tensor, output: Any) -> Tensor:
        """[B] Q of the policy's mode, which tells nearby states apart better than the value head's bins do.

        It is kept near that head's `value`, because Q is never trained past the end of an episode.
        """
        model, latent = self.network.model, output.latent_state
        mode = model.actions.mode(output.policy_logits)
        q = model.q_heads(latent, mode, model.next_latent(latent, mode)).mean(0)
        most = _MOST_ERRORS * model.q_heads.usual_error.sqrt()
        most = most * model.has_learnt_q() if isinstance(model, WithQHeads) else most
        return q.maximum(value - most).minimum(value + most)


def _state_of(output: Any) -> State:
    return output.latent_state, *(memory.transpose(0, 1) for memory in output.reward_hidden_state)
