import multiprocessing
import threading
import time

import numpy as np
import pytest
import torch
from helpers import quick_agent, weights_of
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from toys import Spot

from lzero_ext import EfficientZeroAgent
from lzero_ext.fast import pacer, team
from lzero_ext.fast.interpreter import run_ops
from lzero_ext.fast.pacer import Pacer
from lzero_ext.fast.precision import prefers_winograd
from lzero_ext.fast.program import Program
from lzero_ext.fast.strands import divide


def with_gradients(x, weight, image, filters):
    learnt = [tensor.detach().requires_grad_() for tensor in (x, weight, image, filters)]
    x, weight, image, filters = learnt
    hidden = functional.layer_norm((x @ weight).relu(), weight.shape[1:])
    maps = functional.conv2d(image, filters, padding=1).tanh()
    loss = (hidden.log_softmax(0) * hidden.amax(1, keepdim=True)).mean() + (maps.sum((1, 2, 3)) * x[:, 0]).sum()
    return [loss, *torch.autograd.grad(loss, learnt)]


def example(rows, depth, width):
    torch.manual_seed(rows)
    inputs = [torch.randn(shape) for shape in ((rows, depth), (depth, width), (rows, 3, 2, 3), (17, 3, 3, 3))]
    program, arrays = Program(with_gradients, [x.clone() for x in inputs]), [x.numpy() for x in inputs]
    expected = [result.copy() for result in program(*arrays)]
    program(*(array * 2 for array in arrays))  # so that nothing right is left in its memory
    for target, array in zip(program.inputs, arrays, strict=True):
        target[...] = array
    return program, expected


def is_exactly(program, expected):
    return all(np.array_equal(a, b) for a, b in zip(program.outputs, expected, strict=True))


sizes = st.tuples(st.integers(1, 70), st.integers(1, 140), st.integers(2, 70))


@given(sizes, st.sampled_from([2, 3, 16]))
def test_any_number_of_threads_gives_the_same_bits(sizes, threads):
    program, expected = example(*sizes)
    team.run_together(divide(program.ops, threads))
    assert is_exactly(program, expected)


@given(sizes, st.permutations(range(4)))
def test_the_waits_hold_however_far_one_strand_runs_ahead(sizes, preference):
    program, expected = example(*sizes)
    ops, waits = divide(program.ops, 4)
    done = np.zeros(4, int)
    for _ in range(ops.size):
        strand = next(s for s in preference if done[s] < ops.shape[1] and (waits[s, done[s]] <= done).all())
        run_ops(ops[strand, done[strand] :][:1])
        done[strand] += 1
    assert is_exactly(program, expected)


def test_tracing_takes_one_of_torchs_threads_and_gives_the_rest_back():
    before, seen = torch.get_num_threads(), []
    torch.set_num_threads(2)
    try:
        Program(lambda x: seen.append(torch.get_num_threads()) or [x + 1], [torch.zeros(3)])
        assert (seen, torch.get_num_threads()) == ([1], 2)
    finally:
        torch.set_num_threads(before)


def test_the_work_is_shared_evenly():
    pieces = divide(example(64, 128, 64)[0].ops, 2).ops
    first, second = (pieces["rows"] * pieces["width"] * pieces["depth"]).sum(1)
    assert 0.9 < first / second < 1.3


def test_helpers_that_never_wake_are_done_without(monkeypatch):
    monkeypatch.setattr(team._Helper, "start_on", lambda *_: None)
    program, expected = example(40, 20, 30)
    team.run_together(divide(program.ops, 4))
    assert is_exactly(program, expected)


@pytest.mark.parametrize("helpers", [1, 3])
def test_helpers_run_every_strand_while_the_caller_is_on_an_errand(helpers):
    def errand(is_wanted):
        while is_wanted():
            time.sleep(0.001)
        seen.append(is_exactly(program, expected))

    (program, expected), seen = example(40, 20, 30), []
    team.run_beside(divide(program.ops, helpers), errand)
    assert seen == [True]


def test_an_interrupted_run_is_finished_before_the_interrupt_goes_on(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(team, "_helper", interrupt)
    program, expected = example(40, 20, 30)
    with pytest.raises(KeyboardInterrupt):
        team.run_together(divide(program.ops, 2))
    assert is_exactly(program, expected)


def test_a_forked_process_starts_helpers_of_its_own():
    def in_child():
        team.run_together(strands)
        assert is_exactly(program, expected)
        assert any("helper" in thread.name for thread in threading.enumerate())

    earlier, _ = example(40, 20, 30)  # it owns the memory that its ops point to, so it must outlive their run
    team.run_together(divide(earlier.ops, 2))
    program, expected = example(40, 20, 30)
    strands = divide(program.ops, 2)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def share_on_threads(judge, alone, together, runs=50_000):
    used = 0
    for _ in range(runs):
        used += judge.threads > 1
        judge.note(alone if judge.threads == 1 else together)
    return used / runs


def test_threads_are_used_only_while_they_pay():
    judge = Pacer(2)
    assert share_on_threads(judge, 0.005, 0.003) > 0.98
    assert share_on_threads(judge, 0.005, 0.0048) < 0.03
    assert share_on_threads(judge, 0.010, 0.006) > 0.85  # the machine is free again, and slower
    assert share_on_threads(Pacer(16), 0.0001, 0.00001) == 0
    assert share_on_threads(Pacer(1), 0.005, 0.001) == 0


@pytest.mark.mostly_slow
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "MinAtar/Breakout-v1", "ALE/Pong-v5"])
def test_a_seed_gives_the_same_weights_on_any_number_of_threads(env_id, tmp_path, monkeypatch):
    monkeypatch.setattr(pacer, "_LEAST_GAIN", 0)
    runs = []
    monkeypatch.setattr("lzero_ext.fast.program.run_together", lambda x: runs.append(team.run_together(x)))

    def weights(threads):
        cfg = {"policy.num_threads": threads, "policy.random_collect_steps": 200, "env.n_evaluator_episode": 1}
        if env_id.startswith("ALE"):  # the default encoder of screens runs in torch, which splits its sums by threads
            cfg |= {"policy.model.screen_encoder": "plain", "policy.use_augmentation": False}
        agent = EfficientZeroAgent(env_id, 0, tmp_path / str(threads), cfg=cfg | {"env.eval_max_episode_steps": 20})
        agent.train(288)
        return agent.policy.network.model.state_dict()

    torch.testing.assert_close(weights(3), weights(1), rtol=0, atol=0)
    assert len(runs) >= 8


@pytest.mark.skipif(not prefers_winograd(2), reason="with bfloat16, torch convolves and splits its sums by threads")
def test_a_screen_gives_the_same_weights_on_one_thread_and_on_two():
    def weights(threads):
        values = {"policy.num_threads": threads, "env.eval_max_episode_steps": 2, "policy.batch_size": 8}
        agent = quick_agent(lambda: Spot((48, 48, 3), high=255), values, exp_name=str(threads))
        agent.train(80)
        assert agent.policy.learner.updates
        return weights_of(agent)

    assert torch.equal(weights(2), weights(1))


def test_threads_are_counted_as_joblib_counts_cores_which_knows_containers_quotas(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert team.usable_threads() == 1
