"""What the model expects of actions that the user proposes."""

import copy
import dataclasses
from typing import Any

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.display import html_table
from lzero_ext.errors import ConfigError
from lzero_ext.model.board_model import BoardModel
from lzero_ext.model.unroll import per_step
from lzero_ext.search.simulator_world import Copies, SimulatorWorld
from lzero_ext.search.world import LatentWorld

TRIES = 64  # where there may be chance


@dataclasses.dataclass(frozen=True)
class Forecast:
    """For T actions, in the environment's rewards. In a game, all are for the player who takes the first action."""

    actions: Any  # [T]
    rewards: np.ndarray  # [T] the mean of each step's
    reward_spreads: np.ndarray  # [T] the root mean square error that the model expects of itself, or NaN
    values: np.ndarray  # [T] the discounted return that the agent expects after each step
    value_spreads: np.ndarray  # [T]
    value: float  # the discounted return of taking these actions, and then leaving the rest to the agent
    observations: Any  # after each step, if the model predicts them; in a simulator, those of one try

    def _repr_html_(self) -> str:
        numbers = self.rewards, self.reward_spreads, self.values, self.value_spreads
        rows = zip(self.actions, *(column.tolist() for column in numbers), strict=True)
        return html_table(rows, ("Action", "Reward", "±", "Value after", "±")) + html_table([("Value", self.value)])


@torch.no_grad()
def forecast(
    world: LatentWorld, observation: np.ndarray, actions: np.ndarray, settings: PolicySettings, scale: float
) -> Forecast:
    """From one stored observation [1, size]. `scale` is the rewards'."""
    horizon = settings.prefix_horizon
    network, model, taken = world.network, world.network.model, world.network.to_device(actions)
    outputs = [model.initial_inference(network.as_input(observation))]
    for depth, action in enumerate(taken):
        memory = outputs[-1 if depth % horizon else 0].reward_hidden_state
        outputs.append(model.recurrent_inference(outputs[-1].latent_state, memory, action[None]))
    latents = torch.cat([output.latent_state for output in outputs])
    prefixes = network.supports.reward.decode(torch.cat([output.value_prefix for output in outputs[1:]]))
    values = network.supports.value.decode(torch.cat([output.value for output in outputs[1:]]))
    sides = torch.cat([values.new_ones(1), world.sign(latents[1:]).cumprod(0)])  # −1 while the other player is to move
    means = torch.stack([per_step(prefixes, horizon) * sides[:-1], values * sides[1:]], -1)  # [T, 2]
    spreads = model.q_heads.spread(model.q_heads.read(latents[:-1]), taken) if network.has_q else means * torch.nan
    rewards, worth, reward_spreads, value_spreads = (scale * torch.cat([means, spreads], -1).T).cpu().numpy()
    total = _discounted(rewards, worth, settings)
    boards = model.boards_in(latents[1:]).cpu().numpy() if isinstance(model, BoardModel) else None
    return Forecast(actions, rewards, reward_spreads, worth, value_spreads, total, boards)


def forecast_in_copies(
    latent: LatentWorld,
    observation: np.ndarray,
    legal: np.ndarray,
    actions: np.ndarray,
    settings: PolicySettings,
    copies: Copies,
    tries: int,
) -> Forecast:
    """The means and the standard deviations of several tries."""
    world = SimulatorWorld(latent, settings, copies, actions[None])
    world.root(torch.from_numpy(observation))
    found, observations = np.zeros((2, tries, len(actions))), []  # rewards and values
    for count in range(tries):
        stack, side, allowed = world.start_try(0, count), 1, legal
        for step, action in enumerate(actions):
            if not latent.network.actions.allowed(action[None], allowed[None])[0]:
                raise ConfigError(f"Cannot imagine actions[{step}]: the action mask forbids it by then.")
            outcome, stack = copies.advance(0, stack, action)
            found[0, count, step], side, allowed = side * outcome.reward, side * outcome.sign, outcome.legal
            found[1, count, step] = side * copies.reward_scale * latent.leaves(stack[None])[0][0]
            observations += [] if count else [copy.deepcopy(outcome.observation)]
            if outcome.is_over:
                found[1, count, step:] = found[1, count, step] / settings.discount_factor ** np.arange(
                    len(actions) - step
                )
                break
    (rewards, values), spreads = found.mean(1), found.std(1)
    return Forecast(
        actions, rewards, spreads[0], values, spreads[1], _discounted(rewards, values, settings), observations
    )


def _discounted(rewards: np.ndarray, values: np.ndarray, settings: PolicySettings) -> float:
    return float(np.append(rewards, values[-1]) @ settings.discount_factor ** np.arange(len(rewards) + 1))
