"""Training on real Ray: two nodes on this machine, and the Ray that the command starts by itself."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import ray
from gymnasium import spaces
from gymnasium.wrappers import TransformAction
from helpers import QUICK, ROOT, curves_of, episode, quick_agent, settings_with, weights_of
from hypothesis import given
from hypothesis import strategies as st
from processes import has_ended, saved_steps, wait_until
from puzzles import Rotate
from toys import Drift, Faulty, OwnModel, Pushed, Steady

from lzero_ext import EfficientZeroAgent, ReplayBuffer, Transitions, sweep, train_seeds
from lzero_ext.disk.store import Store
from lzero_ext.errors import ClusterError, ConfigError, EnvError
from lzero_ext.integrations.ray.buffer import BufferActor
from lzero_ext.replay.records import Reanalysis
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder

sys.path.append(str(ROOT / "benchmarks"))
from nodes import two_nodes

resume = EfficientZeroAgent.resume


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as address:
        yield {"ray.address": address}


def process_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def kill(actor):
    os.kill(process_of(actor), signal.SIGKILL)


def once_at(step, action):
    done = []

    def middleware(ctx):
        if ctx.env_step >= step and not done:
            done.append(action())

    return middleware


@pytest.mark.slow
def test_games_logs_and_sweeps_work_on_ray(cluster):
    game = quick_agent("pettingzoo/tictactoe_v3", cluster | {"env.collector_env_num": 4, "policy.replay_ratio": 0.25})
    assert game.train(200).updates
    assert all(moves.turn_passed.all() for moves in game.replay.transitions())
    game.close()
    board = quick_agent(
        "pettingzoo/connect_four_v3", cluster | {"env.collector_env_num": 4, "policy.replay_ratio": 0.25}
    )
    assert board.train(200).updates
    assert np.isfinite(list(curves_of(board)["train/rule_loss"].values())).all()
    board.close()
    logs = [{"observations": np.zeros((41, 1)), "actions": [1] * 40, "rewards": [1] * 40, "terminated": False}]
    fitted = quick_agent(Steady, cluster)
    assert (fitted.fit(logs, 30).updates, fitted.act([0])) == (30, 1)
    assert fitted.train(64).updates > 30
    fitted.close()
    assert sweep(None, 2, 20, "tuned", QUICK | cluster, env=Steady, check_seeds=[900]).winner.mean.value == 5


@pytest.mark.slow
def test_of_all_the_collectors_environments_only_one_is_never_cut(cluster):
    values = {"env.collector_env_num": 2, "policy.replay_ratio": 0.01, "env.eval_max_episode_steps": 2}
    agent, collected = quick_agent(partial(Pushed, length=150), cluster | values), []
    agent.use(lambda ctx: collected.append(ctx.transitions)).train(400)
    agent.close()
    steps = Transitions.join(collected)
    assert [np.flatnonzero(steps.truncated[steps.env_id == i])[0] + 1 for i in (0, 1)] == [150, 100]


@pytest.mark.slow
def test_memory_and_a_limit_on_a_dict_action_hold_on_ray(cluster):
    space = spaces.Dict(kind=spaces.Discrete(2), size=spaces.Box(0, 9, (1,)))

    def fits(observation, action):
        return action["size"][0] <= 4

    def env():
        def checked(action):
            assert fits(None, action)
            return 0

        return TransformAction(Steady(), checked, space)

    agent = quick_agent(env, cluster | {"policy.model.memory": True}, is_legal=fits)
    assert agent.train(120).updates
    steps, memory = all_of(agent.replay), agent._description.history.memory
    agent.close()
    last_sizes = memory.state_in(steps.next_observation[:, 1:])[:, 0, -1]
    assert last_sizes == pytest.approx(steps.action[:, -1].clip(max=-1 / 9), abs=1e-3)  # what was really done


def all_of(replay):
    return Transitions.join(list(replay.transitions()))


def rows_of(transitions):
    return sorted(map(tuple, np.column_stack([transitions.observation, transitions.action]).tolist()))


def assert_same_parameters(agent):
    (other,) = agent._trainer.loop.workers.actors.learners
    theirs = ray.get(other.__ray_call__.remote(lambda actor: actor.policy.network.model.state_dict()))
    assert all(weight.equal(theirs[name]) for name, weight in agent.policy.network.model.named_parameters())


@pytest.mark.slow
def test_a_run_moves_onto_two_nodes_survives_kills_and_moves_back(cluster, caplog):
    values = {"policy.use_priority": True, "policy.use_reanalyze": True, "policy.replay_ratio": 0.25}
    quick_agent(values=values | {"log.interval": 200}, exp_name="run").train(200)
    agent, pushed = resume("run", cfg=cluster | {"ray.learners": 2, "policy.eval_freq": 100}), []
    pushed.append(all_of(agent.replay))

    def actors():
        return agent._trainer.loop.workers.actors

    agent.use(lambda ctx: pushed.append(ctx.transitions), after="push")
    agent.use(once_at(500, lambda: [kill(each[0].actor) for each in (actors().collectors, actors().reanalysers)]))
    result = agent.train(1000)

    assert (result.train_steps, result.updates) == (1200, (1200 - 40) // 4)
    nodes = [
        worker.actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        for worker in actors().workers
    ]
    assert len(set(ray.get(nodes))) == 2
    assert_same_parameters(agent)
    assert "Collector 0 died and was replaced" in caplog.text
    assert "Reanalyser 0 died and was replaced" in caplog.text
    assert agent.replay.spaces == agent.policy.spaces  # for another agent's replay= to check
    held = all_of(agent.replay)
    assert rows_of(held) == rows_of(Transitions.join(pushed))
    # In CartPole a step moves the cart by 0.02 of its speed, so an episode that was joined to another would show.
    assert held.next_observation[:, 0] == pytest.approx(held.observation[:, :2] @ [1, 0.02], abs=1e-6)
    curves = curves_of(agent)
    assert set(curves["ray/updates_per_step"].values()) == {0.25}
    assert 0 < max(curves["ray/weights_lag"].values()) <= 8
    assert list(curves["ray/replaced_actors"].values())[-1] == 2
    assert len(curves["test/reward"]) == 4

    processes = [psutil.Process(process_of(worker.actor)) for worker in actors().workers]
    agent.close()
    wait_until(lambda: all(map(has_ended, processes)))
    assert rows_of(all_of(agent.replay)) == rows_of(held)
    back = resume("run", cfg={"env.collector_env_num": 2}, without="middleware")
    assert back.cfg.ray.address is None
    assert weights_of(back).equal(weights_of(agent))
    assert back.train(100).updates == result.updates + 25
    assert len(back.replay) == 1300


@pytest.mark.slow
def test_rules_are_learnt_on_ray_and_solve_a_puzzle(cluster):
    agent = quick_agent(Rotate, cluster | {"policy.replay_ratio": 0.1, "policy.random_collect_steps": 1000})
    agent.train(2400)
    assert agent.policy.planner.is_ready
    alone = quick_agent(Rotate, {"policy.replay_ratio": 0.1, "policy.random_collect_steps": 1000})
    alone.train(2400)
    lengths = (np.mean(each.batch_evaluate(seeds=range(10)).lengths) for each in (agent, alone))
    assert next(lengths) <= next(lengths) + 0.5
    agent.close()


@pytest.mark.slow
def test_a_run_on_ray_can_start_with_data(cluster):
    data = quick_agent()
    data.train(40)
    agent = quick_agent(values=cluster | {"ray.collectors": 1}, replay=data.replay)
    agent.train(60)
    assert len(agent.replay) == 100
    agent.close()


@given(st.integers(0, 60), st.integers(0, 60))
def test_answers_about_overwritten_slots_are_dropped(tmp_path_factory, before, meanwhile):
    settings, folder = (
        settings_with(1, use_priority=True, priority_prob_alpha=1, replay_buffer_size=30),
        tmp_path_factory.mktemp("b"),
    )
    actor = BufferActor()
    actor.load(folder, ReplayBuffer(settings).write_to(Store(folder)), settings, np.random.default_rng(0))
    actor.push(episode([0] * (before + 8)), np.ones(before + 8), 0)
    positions, stamp = actor.claim_stalest(8, 0)
    actor.push(episode([0] * meanwhile, serial=before + 8, first=before + 8), np.ones(meanwhile), 0)
    actor.take_reanalysis(Reanalysis(positions.slots, np.zeros((8, 2)), np.full(8, 7.0), np.ones(8)), stamp, 1)
    actor.update_priorities([(positions.slots, np.full(8, 1e6))], stamp)

    held = Transitions.join(actor.call("transitions"))
    survivors = set(positions.observations[:, 0]) & set(held.observation[:, 0])
    assert set(held.observation[held.search_value == 7, 0]) == survivors
    assert actor.call("statistics", 0).mean_priority * len(held.action) // 1e6 == len(survivors)
    assert actor.dropped() == 2 * (8 - len(survivors))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ray.collectors": 5}, "env.collector_env_num is only 4"),
        ({"ray.learners": 3}, "cannot share a policy.batch_size of 16"),
        ({"ray.address": "ray://127.0.0.1:1"}, "must be on the cluster"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_ray_starts(values, message):
    with pytest.raises(ConfigError, match=message):
        quick_agent(values={"ray.address": "local"} | values)
    assert not list(Path().iterdir())


def test_without_an_address_its_settings_are_reported():
    with pytest.warns(UserWarning, match="ray.collectors has no effect"):
        quick_agent(values={"ray.collectors": 3})


class Dawdling(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(os.getpid() % 5 / 1000 * np.random.default_rng().random())
        return super().step(action)


@pytest.mark.slow
def test_the_machines_speed_changes_nothing_that_is_learnt(cluster):
    values = cluster | {"policy.use_priority": True, "policy.replay_buffer_size": 200, "policy.eval_freq": 50}
    values["policy.use_reanalyze"] = True
    results = []
    for wrapper in (gymnasium.Wrapper, Dawdling):
        agent = quick_agent(lambda wrapper=wrapper: wrapper(gymnasium.make("CartPole-v1")), values)
        agent.train(800)
        results.append(
            (weights_of(agent).tolist(), curves_of(agent)["test/reward"], curves_of(agent)["ray/dropped_updates"])
        )
        agent.close()
    assert results[0] == results[1]
    assert results[0][2][800] > 0


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["buffer", "learner"])
def test_a_lost_buffer_or_learner_goes_on_from_the_last_save(cluster, victim, caplog):
    values = cluster | {"save.interval_steps": 200, "log.interval": 100, "ray.learners": 1 + (victim == "learner")}
    agent = quick_agent(values=values, exp_name="run")
    loop = agent._trainer.loop
    agent.use(once_at(330, lambda: kill(loop.replay.actor if victim == "buffer" else loop.workers.actors.learners[0])))
    result = agent.train(600)
    assert f"{victim} died" in caplog.text
    assert "goes on from its save at step 208" in caplog.text
    assert (result.train_steps, len(agent.replay), result.updates) == (600, 600, (600 - 48) // 2)
    assert [point.step // 100 for point in read_curves(RunFolder("run"))["train/total_loss"]] == [1, 2, 3, 4, 5, 6]
    agent.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "values", "code"),
    [
        ("Pendulum-v1", {"policy.use_target_network": True, "policy.max_use": 2}, dict),
        (Drift, {"policy.model.frame_stack_num": 2, "policy.use_augmentation": True}, dict),
        ("CartPole-v1", {"preset": "lightzero", "policy.model.norm_type": "BN", "policy.num_simulations": 2}, dict),
        (
            "CartPole-v1",
            {"policy.num_simulations": 2},
            lambda: {"model": OwnModel(4, 2), "warmup_hook": lambda data: data},
        ),
        ("CartPole-v1", {}, lambda: {"extra_loss": lambda unroll: unroll.latents.square().mean()}),
    ],
    ids=["sampled", "images", "batch norm", "own model", "extra loss"],
)
def test_two_learners_end_with_identical_weights_on_every_path(cluster, env, values, code):
    agent = quick_agent(
        env, cluster | values | {"ray.learners": 2, "ray.collectors": 1, "env.eval_max_episode_steps": 9}, **code()
    )
    before = weights_of(agent)
    agent.train(101)
    assert agent.env_steps == 104
    assert agent.train(200).updates > 20
    assert not weights_of(agent).equal(before)
    assert_same_parameters(agent)
    agent.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda observation, reward: (observation, np.inf), EnvError, "Collector 0: .*the reward is inf"),
        (lambda *_: os._exit(1), ClusterError, "Collector 0 died 4 times in a row"),
    ],
)
def test_a_fault_that_no_replacement_cures_ends_the_run(cluster, fault, error, message):
    values = cluster | {"ray.collectors": 1, "ray.steps_per_task": 12, "policy.use_reanalyze": False}
    with pytest.raises(error, match=message):
        quick_agent(partial(Faulty, fault), values, exp_name="run").train(500)
    assert saved_steps() == [0]


@pytest.mark.slow
def test_a_cluster_without_room_says_so(cluster, caplog):
    with pytest.raises(ClusterError, match=r"did not answer within ray\.timeout"):
        quick_agent(values=cluster | {"ray.cpus_per_actor": 50, "ray.timeout": 15}).train(8)
    assert "The actors need 150 CPUs" in caplog.text


class NamesItsNode(Steady):
    def reset(self, **arguments):
        if ray.get_runtime_context().get_task_id():
            Path(self.end, ray.get_runtime_context().get_node_id()).touch()
        return super().reset(**arguments)


@pytest.mark.slow
def test_several_seeds_spread_over_the_nodes_and_score_as_they_do_here(cluster, tmp_path):
    (tmp_path / "nodes").mkdir()
    train_seeds(seeds=[1, 2, 3], step=40, cfg=QUICK | cluster, env=partial(NamesItsNode, str(tmp_path / "nodes")))
    assert len(list((tmp_path / "nodes").iterdir())) == 2
    there, here = (train_seeds("CartPole-v1", [1, 2], 300, cfg=QUICK | ray, jobs=1) for ray in (cluster, {}))
    assert [run.score for run in there.runs] == [run.score for run in here.runs]


@pytest.mark.slow
def test_the_example_solves_cartpole():
    printed = subprocess.check_output([sys.executable, ROOT / "entry/on_ray.py"], text=True)
    assert float(printed.rpartition("Score: ")[2]) > 400


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_command_starts_a_ray_on_loopback_and_a_lost_driver_resumes(number):
    command = [sys.executable, "-m", "lzero_ext"]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    settings = ["--set=save.interval_steps=400", "--set=ray.learners=2"]
    arguments = ["train", "CartPole-v1", "--steps", "1e6", "--out", "run", *settings, "--ray"]
    driver = subprocess.Popen([*command, *arguments], env=variables, start_new_session=True)
    try:
        wait_until(lambda: max(saved_steps(), default=0) >= 400, seconds=300)
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        listening = {
            c.laddr.ip for p in family if not has_ended(p) for c in p.net_connections() if c.status == "LISTEN"
        }
        (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
        assert driver.wait(120) == (-number if number == signal.SIGKILL else 128 + number)
    finally:
        driver.kill()
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    wait_until(lambda: all(map(has_ended, family)))
    reached = saved_steps()[-1]
    assert number == signal.SIGKILL or Path("run/summary.json").exists()
    subprocess.run([*command, "resume", "run", "--steps", "100", "--ray"], env=variables, check=True)
    assert saved_steps()[-1] == reached + 100
