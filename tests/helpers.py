from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lzero_ext import EfficientZeroAgent
from lzero_ext.config.nested import merge, unflatten
from lzero_ext.config.presets import recipe
from lzero_ext.config.settings import Settings
from lzero_ext.model import StateModel
from lzero_ext.model.actions import actions_of
from lzero_ext.model.network import Network
from lzero_ext.replay import ReplayBuffer, Transitions

ROOT = Path(__file__).parent.parent
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
ODD_SIZES = {
    "latent_state_dim": 21,
    "lstm_hidden_size": 7,
    "num_res_blocks": 2,
    "reward_from_action": True,
    "value_head_hidden_channels": [130, 9],
    "policy_head_hidden_channels": [],
    "value_support_size": 33,
    "reward_support_size": 8,
    "reward_support_scale": 3,
}
QUICK = {
    "policy.random_collect_steps": 40,
    "policy.batch_size": 16,
    "policy.eval_freq": 100_000,
    "env.n_evaluator_episode": 2,
    "log.progress": False,
}


def quick_agent(env="CartPole-v1", values=None, **arguments):
    """An agent that starts to learn after 40 steps. `values` are settings by dotted key."""
    source = {"env_id": env} if isinstance(env, str) else {"env": env}
    return EfficientZeroAgent(cfg=unflatten(QUICK | (values or {})), **source, **arguments)


def weights_of(agent):
    return torch.cat([tensor.flatten().double() for tensor in agent.policy.learn_mode.state_dict()["model"].values()])


def curves_of(agent):
    """{tag: {step: value}}, as TensorBoard itself reads them."""
    events = EventAccumulator(str(Path(agent.exp_name) / "log" / "serial"), purge_orphaned_data=False).Reload()
    return {tag: {point.step: point.value for point in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def settings_with(size=3, actions=2, model=None, max_env_step=1000, q_heads=False, **policy):
    """The defaults with `q_heads`, and otherwise the `classic` preset with the paper's backup."""
    sizes = {"observation_shape": size, "action_space_size": actions, **(model or {})}
    base = {} if q_heads else merge(recipe("classic"), {"policy": {"backup": "mean"}})
    return Settings.model_validate(merge(base, {"max_env_step": max_env_step, "policy": {"model": sizes, **policy}}))


def random_network(settings, seed=0, device="cpu", **arguments):
    """With heads that are not zero, and input statistics that are not the identity."""
    policy = settings.policy
    torch.manual_seed(seed)
    size, actions = policy.model.observation_shape, policy.model.action_space_size
    model = StateModel(size, actions, policy.model, use_value_prefix=policy.use_value_prefix, **arguments)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
        if model.q_heads:
            model.q_heads.foresight.layers[-1].bias += 0.5
    network = Network(model, policy, torch.device(device))
    rng, shape = np.random.default_rng(seed), (50, network.stored_size)
    pixels = rng.integers(256, size=shape, dtype=np.uint8) if policy.model.images else None
    network.observe(rng.normal(0.3, 0.8, shape).astype(np.float32) if pixels is None else pixels)
    return network


def episode(rewards, end=None, env_id=0, serial=0, first=0, actions=None, policies=None, values=None):
    """Transitions whose observation is one number, counting up from `first`."""
    count = len(rewards)
    is_last, numbers = np.arange(count) == count - 1, first + np.arange(count, dtype=np.float32)[:, None]
    return Transitions(
        env_id=np.full(count, env_id),
        serial=serial + np.arange(count),
        observation=numbers,
        legal=np.ones((count, 2), bool),
        action=np.zeros(count, np.int64) if actions is None else np.array(actions),
        reward=np.array(rewards, np.float32),
        terminated=is_last & (end in ("terminated", "both")),
        truncated=is_last & (end in ("truncated", "both")),
        next_observation=numbers + 1,
        policy=np.array(policies or [[0.5, 0.5]] * count, np.float32).reshape(count, 2),
        search_value=np.array(values or [0] * count, np.float32),
        network_value=np.zeros(count, np.float32),
    )


def random_buffer(settings, count=300, seed=0):
    """Short episodes that end in both ways."""
    rng, buffer = np.random.default_rng(seed), ReplayBuffer(settings)
    size, actions = settings.policy.model.observation_shape, settings.policy.model.action_space_size
    observations, kind = rng.normal(size=(2, count, size)), actions_of(settings.policy.model)
    legal, policy = np.ones((count, actions), bool), rng.dirichlet(np.ones(actions), count)
    if settings.policy.model.images:
        observations = rng.integers(256, size=(2, count, size * settings.policy.model.frame_stack_num))
    if kind.vector_size:
        candidates = np.stack([kind.random(legal, rng) for _ in range(actions)], 1)
        policy = kind.target(candidates, policy) * (rng.random((count, 1)) < 0.9)
    transitions = Transitions(
        env_id=np.zeros(count),
        serial=np.arange(count),
        observation=observations[0],
        legal=legal,
        action=kind.random(legal, rng),
        reward=rng.normal(0, 3, count),
        terminated=rng.random(count) < 0.08,
        truncated=rng.random(count) < 0.08,
        next_observation=observations[1],
        policy=policy,
        search_value=rng.normal(size=count),
        network_value=rng.normal(size=count),
    )
    buffer.push(transitions, rng.random(count))
    return buffer


def same(first, second):
    """For nested dictionaries and sequences of arrays, tensors and plain values."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, np.ndarray | torch.Tensor):
        # NumPy calls any tensor on a GPU, or with a gradient, unequal.
        arrays = (x.numpy(force=True) if isinstance(x, torch.Tensor) else x for x in (first, second))
        return np.array_equal(*arrays, equal_nan=True)
    return first == second


def learnt_by(agent):
    """All that decides how training goes on."""
    state = {key: value for key, value in agent.policy.learn_mode.state_dict().items() if key != "settings"}
    for moment in ("first", "second"):  # a weight that never had a gradient has zeros in one optimiser, none in torch's
        state["optimizer"][moment] = {name: x for name, x in state["optimizer"][moment].items() if x.any()}
    return state, list(agent.replay.transitions()), tuple(agent.replay.statistics(0)), agent.env_steps


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(Path(path).absolute()))
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])
