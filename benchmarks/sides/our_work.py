"""Our search, update, batch and buffer, at LightZero's CartPole sizes and at our defaults."""

from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
import torch
from serving import Job, serve, timed

from lzero_ext import EfficientZeroAgent, ReplayBuffer, Transitions
from lzero_ext.algorithm.bootstrap import Bootstrap
from lzero_ext.algorithm.targets import make_targets
from lzero_ext.envs.pool import Observations
from lzero_ext.model.unroll import Targets
from lzero_ext.replay import Batch

TRANSITIONS = 5000
RNG = np.random.default_rng(0)

# Layer for layer LightZero's widths. Its two shared prediction layers become one more layer in each head.
LIGHTZERO_SIZES = {
    "search": "puct",
    "backup": "mean",
    "lstm_horizon_len": 4,  # with 5, we would unroll one step further than LightZero does
    "num_simulations": 25,
    "batch_size": 256,
    "td_steps": 5,
    "td_lambda": 1,
    "off_policy_correction": False,
    "optim_type": "Adam",
    "use_target_network": True,
    "model": {
        "num_q_heads": 0,
        "latent_state_dim": 128,
        "num_res_blocks": 2,
        "lstm_hidden_size": 128,
        "reward_head_hidden_channels": [32],
        "value_head_hidden_channels": [128, 32],
        "policy_head_hidden_channels": [128, 32],
        "projector_hidden_channels": [1024, 1024],
        "projection_dim": 1024,
        "predictor_hidden_channels": [512],
        "support_scale": 300,
        "value_support_size": 601,
        "reward_support_size": 601,
    },
}


def new_agent(policy: dict[str, Any], steps: int, **arguments: Any) -> EfficientZeroAgent:
    """On CartPole."""
    agent = EfficientZeroAgent(env=partial(gymnasium.make, "CartPole-v0"), cfg={"policy": policy}, **arguments)
    agent.train(steps)
    return agent


@cache
def at_lightzeros_sizes() -> EfficientZeroAgent:
    """Untrained, with a buffer of random play, as on LightZero's side."""
    return new_agent(LIGHTZERO_SIZES | {"random_collect_steps": TRANSITIONS}, TRANSITIONS)


@cache
def trained() -> EfficientZeroAgent:
    """So that trees are as deep, and returns as long, as in a real run."""
    return new_agent({}, 3000)


def search(agent: EfficientZeroAgent, count: int) -> Job:
    roots = Observations(agent.replay.sample(256, RNG).observations[0, :count], np.ones((count, 2), bool))
    forward = agent.policy.eval_mode.forward
    return timed(lambda: forward(roots))


def update(agent: EfficientZeroAgent, sample_from: EfficientZeroAgent | None = None) -> Job:
    """With `sample_from`, building the batch counts too."""
    size, forward = agent.cfg.policy.batch_size, agent.policy.learn_mode.forward
    if sample_from:
        return timed(lambda: forward(sample_from.replay.sample(size, RNG), 1e-4).metrics)
    data = agent.replay.sample(size, RNG)
    return timed(lambda: forward(data, 1e-4).metrics)


def default_update(fused: bool) -> Job:
    state = trained().policy.learn_mode.state_dict()
    agent = new_agent({"fused_update": fused, "fused_search": fused}, 4, policy_state_dict=state)
    return update(agent, sample_from=trained())


def batch() -> Job:
    """With its targets, but for the network's values."""
    replay, settings = at_lightzeros_sizes().replay, at_lightzeros_sizes().policy.settings

    def work() -> Targets:
        data = Batch._make(map(torch.from_numpy, replay.sample(256, RNG)))
        return make_targets(data, Bootstrap(data.head_values, data.signs), settings)

    return timed(work)


def sampling(count: int, use_priority: bool) -> Job:
    """A default batch from a full buffer of 100-step episodes. Each turn is many batches, so most rows are cold."""
    model = {"observation_shape": 4, "action_space_size": 2}
    replay = ReplayBuffer({"policy": {"model": model, "replay_buffer_size": count, "use_priority": use_priority}})
    serial, zeros = np.arange(count) // 4, np.zeros(count)
    observations, ends = RNG.random((2, count, 4)), serial % 100 == 99
    columns = observations[0], np.ones((count, 2)), zeros, zeros, ends, zeros, observations[1], np.full((count, 2), 0.5)
    replay.push(Transitions(np.arange(count) % 4, serial, *columns, zeros, zeros), RNG.random(count))
    return timed(lambda: replay.update_priorities(replay.sample(64, RNG).slots, RNG.random(64)))


def replay_bytes() -> Job:
    """From the arrays themselves, not from the buffer's own account."""
    replay = at_lightzeros_sizes().replay
    arrays = [array for part in vars(replay).values() if isinstance(part, tuple) for array in part]
    per_slot = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)) / replay.capacity
    return lambda: per_slot * (len(replay) + replay.statistics(0).segments) / len(replay)


def matmul_rate() -> Job:
    """Operations per second: the best of NumPy's and torch's products at two sizes, and of oneDNN's convolution."""
    pairs = [RNG.random((2, size, size), np.float32) for size in (256, 1024)]
    pairs += [torch.from_numpy(pair) for pair in pairs]
    works = [(2 * len(a) ** 3, partial(a.__matmul__, b)) for a, b in pairs]
    maps, filters = (torch.rand(x).to(memory_format=torch.channels_last) for x in ((32, 128, 18, 18), (128, 128, 3, 3)))
    works.append((2 * 32 * 16 * 16 * filters.numel(), partial(torch.conv2d, maps, filters)))
    return lambda: max(operations / timed(work)() for operations, work in works)


def multiply_adds(*parts: str) -> int:
    """For one row through the trained model's matrices. Padding, norms, activations and the tree count for nothing."""
    weights = trained().policy.network.model.named_parameters()
    return sum(
        weight.numel() for name, weight in weights if name.startswith(parts) and "weight" in name and weight.dim() > 1
    )


def search_operations() -> Job:
    heads = multiply_adds("value_head", "policy_head")
    step = heads + multiply_adds("dynamics", "action_shortcut", "reward_head", "q_heads.foresight")
    root = heads + multiply_adds("encoder", "q_heads.heads")
    return lambda: 2.0 * 256 * (root + trained().cfg.policy.num_simulations * step)


def update_operations() -> Job:
    policy, root = trained().replay.settings.policy, multiply_adds("encoder", "q_heads.heads")
    step = multiply_adds("dynamics", "action_shortcut", "reward_head", "q_heads.foresight")
    unroll = policy.unroll_length
    learnt = root + (unroll + 1) * multiply_adds("value_head", "policy_head") + unroll * step
    targets = (policy.path_length + 1) * root + multiply_adds("value_head")
    return lambda: 2.0 * policy.batch_size * (3 * learnt + targets)  # the backward pass is two products for each one


if __name__ == "__main__":
    serve(
        {
            **{f"search {n}": lambda n=n: search(at_lightzeros_sizes(), n) for n in (1, 8, 256)},
            "update": lambda: update(at_lightzeros_sizes()),
            "batch": batch,
            **{f"sample {n} {p}": partial(sampling, n, p) for n in (10**4, 10**6) for p in (False, True)},
            "bytes": replay_bytes,
            "default search": lambda: search(trained(), 256),
            "fused update": partial(default_update, True),
            "autograd update": partial(default_update, False),
            "matmul rate": matmul_rate,
            "search operations": search_operations,
            "update operations": update_operations,
        }
    )
