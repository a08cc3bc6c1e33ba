"""LightZero's search, update, batch and buffer, with its CartPole preset. Runs in LightZero's environment."""

import copy
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from ding.envs import create_env_manager
from lzero.agent import EfficientZeroAgent
from lzero.agent.config.efficientzero import supported_env_cfg
from lzero.mcts import EfficientZeroGameBuffer, EfficientZeroMCTSCtree
from lzero.mcts.buffer import game_buffer_efficientzero
from lzero.worker import MuZeroCollector
from pympler.asizeof import asizeof
from serving import Job, serve, timed

TRANSITIONS = 5000


def new_agent(**policy: Any) -> Any:
    cfg = copy.deepcopy(supported_env_cfg["CartPole-v0"])
    cfg.main_config.policy.update(policy)
    cfg.create_config.env_manager.type = "base"
    return EfficientZeroAgent("CartPole-v0", cfg=cfg)


@cache
def filled_buffer() -> Any:
    """By its own collector, playing at random."""
    agent = new_agent(num_simulations=2, eps={"eps_greedy_exploration_in_collect": True})
    envs = create_env_manager(agent.cfg.env.manager, [partial(agent.env_fn, cfg=c) for c in agent.collector_env_cfg])
    envs.seed(0)
    collector = MuZeroCollector(
        env=envs, policy=agent.policy.collect_mode, exp_name=agent.exp_name, policy_config=agent.cfg.policy
    )
    buffer = EfficientZeroGameBuffer(agent.cfg.policy)
    while buffer.get_num_of_transitions() < TRANSITIONS:
        buffer.push_game_segments(collector.collect(policy_kwargs={"temperature": 1, "epsilon": 1}))
    return buffer


def search(count: int) -> Job:
    policy = new_agent().policy
    model, observations = policy._model.eval(), torch.randn(count, 4)
    legal, players = [[0, 1]] * count, [-1] * count

    @torch.no_grad()
    def work() -> None:
        output = model.initial_inference(observations)
        roots = EfficientZeroMCTSCtree.roots(count, legal)
        roots.prepare_no_noise(output.value_prefix, output.policy_logits.tolist(), players)
        memory = tuple(state.numpy() for state in output.reward_hidden_state)
        policy._mcts_eval.search(roots, model, output.latent_state.numpy(), memory, players)
        assert np.sum(roots.get_distributions()) == 25 * count

    return timed(work)


def update() -> Job:
    policy = new_agent().policy
    data = filled_buffer().sample(256, policy)
    return timed(lambda: policy.learn_mode.forward(data))


def batch() -> Job:
    """Less the time in the network, and in decoding its values."""
    policy, buffer, network_seconds = new_agent().policy, filled_buffer(), []

    def clocked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments)
            network_seconds.append(time.perf_counter() - started)
            return result

        return call

    policy._target_model.initial_inference = clocked(policy._target_model.initial_inference)
    game_buffer_efficientzero.inverse_scalar_transform = clocked(game_buffer_efficientzero.inverse_scalar_transform)

    def job() -> float:
        network_seconds.clear()
        seconds = timed(lambda: buffer.sample(256, policy))()
        assert network_seconds
        return seconds - sum(network_seconds)

    return job


def replay_bytes() -> Job:
    buffer = filled_buffer()
    size = asizeof(buffer.game_segment_buffer, buffer.game_pos_priorities, buffer.game_segment_game_pos_look_up)
    return lambda: size / buffer.get_num_of_transitions()


if __name__ == "__main__":
    searches = {f"search {count}": partial(search, count) for count in (1, 8, 256)}
    serve({**searches, "update": update, "batch": batch, "bytes": replay_bytes})
