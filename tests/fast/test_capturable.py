"""A CUDA graph may neither read from its device nor copy from the CPU. The meta device shows both, without a GPU."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from helpers import quick_agent
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import Spot

from lzero_ext.algorithm.learner import Learner
from lzero_ext.model.network import Network
from lzero_ext.search import LatentWorld, Searcher, on_device
from lzero_ext.search.tree import new_trees

PICTURES = partial(Spot, (32, 32, 3), high=255)
CASES = {
    "defaults": ("CartPole-v1", {}),
    "continuous": ("Pendulum-v1", {}),
    "sampled": ("Pendulum-v1", {"preset": "classic"}),
    "LightZero's": ("CartPole-v1", {"preset": "lightzero"}),
    "a grid": ("MinAtar/Breakout-v1", {}),
    "pictures": (PICTURES, {"policy.use_augmentation": True}),
    "spatial": (PICTURES, {"policy.model.spatial_latent": True, "policy.use_augmentation": True}),
    "a board": ("open_spiel/tic_tac_toe", {}),
    "dice": ("open_spiel/pig", {}),
}


class NothingFromTheCpu(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        found = op(*args, **(kwargs or {}))
        is_copy = "copy" in str(op) or "lift_fresh" in str(op)  # other operations take one number as a constant
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        assert not any(x.is_cpu and (x.dim() or is_copy) for x in tensors), op
        return found


def test_the_watch_notices_a_copy():
    one = torch.ones(())
    with pytest.raises(AssertionError), NothingFromTheCpu():
        one.to("meta")


@pytest.mark.mostly_slow
@pytest.mark.filterwarnings("ignore:policy.fused_.* has no effect")
@pytest.mark.parametrize("case", CASES)
def test_the_update_and_the_search_stay_on_the_device(case, monkeypatch):
    env, values = CASES[case]
    plain = {"policy.fused_search": False, "policy.fused_update": False, "policy.eval_num_simulations": 2}
    agent = quick_agent(env, values | plain | {"policy.random_collect_steps": 1000, "env.eval_max_episode_steps": 1})
    agent.train(100)
    settings, batch = agent.policy.settings, agent.replay.sample(16)
    network = Network(copy.deepcopy(agent.policy.network.model), settings, torch.device("meta"))
    learner, search = Learner(network, settings), Searcher(LatentWorld(network), settings.for_acting).on_device
    backward, calls = learner._backward, []

    def watched(*inputs):
        with NothingFromTheCpu():
            calls.append(backward(*inputs))
        return calls[-1]

    monkeypatch.setattr(learner, "_backward", watched)
    monkeypatch.setattr(on_device, "for_each_row", lambda *_: None)
    given = batch.observations[0], np.ones((16, network.actions.size), bool), np.zeros((16, 9), np.float32)
    given = [network.to_device(x) for x in (*given, np.zeros(8, np.uint8), new_trees(1, settings).parts)]
    for closeness in (0, 1):
        network.closeness.set(closeness)
        learner.update(batch, 1e-3)
        with NothingFromTheCpu():
            search._search(*given)
    assert len(calls) == 2
    assert network.graphs.can_capture


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_the_switches_are_reported_as_idle_only_without_a_gpu(device, recwarn):
    quick_agent(PICTURES, {"policy.model.spatial_latent": True, "policy.fused_update": False, "policy.device": device})
    is_reported = any("policy.fused_update has no effect" in str(warning.message) for warning in recwarn)
    assert is_reported == (device == "cpu" or not torch.cuda.is_available())
