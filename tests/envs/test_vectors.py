"""Vector environments give the same steps and scores as single ones."""

import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector as wrappers
from helpers import frames_of, quick_agent
from toys import Painted, Steady

from lzero_ext import Transitions
from lzero_ext.envs.vector_dialects import changed_attribute
from lzero_ext.errors import ConfigError, EnvError

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
SEEDS = [0, 7, 8, 9, 3, 7, 40]
VALUES = {"policy.model.frame_stack_num": 2, "policy.num_simulations": 2, "policy.random_collect_steps": 1000}


class Ticket(gymnasium.Env):
    """Shows its random ticket and the time. They decide the mask, the rewards, and when and how the episode ends."""

    action_space = spaces.Discrete(3)

    def __init__(self, where="info"):
        self.where, self.observation_space = where, spaces.Box(0, 1000, (2,))
        if where == "observation":
            self.observation_space = spaces.Dict(seen=self.observation_space, action_mask=spaces.MultiBinary(3))
        if where == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.start(int(self.np_random.integers(1000)))

    def start(self, ticket):
        self.ticket, self.time = ticket, 0
        return self._show(is_over=False)

    def step(self, action):
        assert self.mask[action], "a masked action"
        self.time += 1
        is_over = self.time == 1 + self.ticket % 5
        observation, info = self._show(is_over)
        info |= {"is_success": self.ticket % 3 == 0, "detail": {"time": self.time}} if is_over else {}
        ends = is_over and self.ticket % 2 == 0, is_over and self.ticket % 2 == 1
        return observation, float(self.ticket + action), *ends, info

    def _show(self, is_over):
        self.mask = np.int8((np.arange(3) != (self.ticket + self.time) % 3) & (not is_over))
        seen = np.float32([self.ticket, self.time])
        if self.where == "observation":
            return {"seen": seen, "action_mask": self.mask}, {}
        # Where there is no mask, everything is allowed.
        if self.where == "sometimes" and self.ticket % 2:
            self.mask = np.ones(3, np.int8)
            return seen, {}
        return seen, {} if self.where == "method" else {"action_mask": self.mask}


class Native(VectorEnv):
    """A batched simulator: one seed for all, and infos with no `_key` flags. Its first row follows the seed."""

    def __init__(self, mode, final_key="final_obs", is_declared=True):
        self.inner, self.num_envs, self.final_key = SyncVectorEnv([Ticket] * 3, autoreset_mode=mode), 3, final_key
        self.single_observation_space, self.single_action_space = Ticket().observation_space, Ticket.action_space
        self.metadata = {"autoreset_mode": mode.value} if is_declared else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # refuses a list
        return self.inner.reset(seed=None if seed is None else [seed, 99, 98], options=options)

    def step(self, actions):
        *results, info = self.inner.step(actions)
        plain = {"action_mask": info["action_mask"], "version": "one"}
        plain |= {key: info[key] for key in ("is_success", "detail") if key in info}
        if "final_obs" in info and self.final_key:
            each = wrappers.DictInfoToList(self.inner)._convert_info_to_list(info)
            plain |= {self.final_key: info["final_obs"], "final_info": np.array([x.get("final_info") for x in each])}
        return *results, plain


def of_singles(mode, where="info", wrap=lambda env: env, kind=SyncVectorEnv, **options):
    return where, lambda: wrap(kind([partial(Ticket, where)] * 3, autoreset_mode=mode, **options))


WAYS = {
    **{
        f"{mode.value}-{where}": of_singles(mode, where)
        for mode in AutoresetMode
        for where in ("info", "observation", "method", "sometimes")
    },
    **{f"{mode.value}-list": of_singles(mode, wrap=wrappers.DictInfoToList) for mode in AutoresetMode},
    **{f"{mode.value}-no-copy": of_singles(mode, "observation", copy=False) for mode in AutoresetMode},
    **{f"{mode.value}-async": of_singles(mode, "method", kind=AsyncVectorEnv) for mode in AutoresetMode},
    **{f"{mode.value}-native": ("info", partial(Native, mode)) for mode in AutoresetMode},
    "async-pipes": of_singles(NEXT, kind=AsyncVectorEnv, shared_memory=False),
    "recorded": of_singles(SAME, wrap=wrappers.RecordEpisodeStatistics),
    "flattened": of_singles(DISABLED, wrap=wrappers.FlattenObservation),
    "gymnasium-1.0": ("info", partial(Native, NEXT, is_declared=False)),
    "gymnasium-0.29": ("info", partial(Native, SAME, "final_observation", is_declared=False)),
}


def assert_as_single(steps, where):
    """Plays each stored episode again in one environment."""
    env = Ticket("method" if where == "observation" else where)
    for env_id in range(3):
        own, is_new = steps.select(steps.env_id == env_id), True
        for t in np.argsort(own.serial):
            if is_new:
                stack = [env.start(int(own.observation[t, 0]))[0]] * 2
            assert own.observation[t].tolist() == np.concatenate(stack).tolist()
            assert own.legal[t].tolist() == env.mask.tolist()
            observation, reward, terminated, truncated, _ = env.step(own.action[t])
            stack, is_new = [stack[1], observation], terminated or truncated
            assert own.next_observation[t].tolist() == np.concatenate(stack).tolist()
            assert (own.reward[t], own.terminated[t], own.truncated[t]) == (reward, terminated, truncated)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("way", [pytest.param(way, marks=[pytest.mark.slow] * ("-async" in way)) for way in WAYS])
def test_each_way_gives_the_steps_and_scores_of_single_environments(way):
    (where, make), collected, infos = WAYS[way], [], []

    def score(episode):
        infos.append(episode.info["detail"]["time"])
        return sum(episode.rewards)

    agent = quick_agent(make, VALUES, reward_metric=score)
    collector = agent._trainer.loop.collector
    for _ in range(40):
        collected.append(collector.step(None))
    assert_as_single(Transitions.join(collected), where)
    assert collector.episodes > 20

    def last_legal(_, action_mask):
        return 2 if action_mask is None else np.flatnonzero(action_mask)[-1]

    alone = partial(Ticket, where)
    result = agent.batch_evaluate(seeds=SEEDS)
    assert infos == result.lengths
    assert result == agent.batch_evaluate(seeds=SEEDS, env=alone)
    assert agent.compare(last_legal, SEEDS[:5]) == agent.compare(last_legal, SEEDS[:5], env=alone)
    agent.close()


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_episodes_are_cut_as_in_single_environments(mode):
    agent = quick_agent(of_singles(mode)[1], VALUES | {"env.eval_max_episode_steps": 3})
    result = agent.batch_evaluate(seeds=range(12))
    assert 0 < len(result.cut_returns) < 12
    assert result == agent.batch_evaluate(seeds=range(12), env=Ticket)


@pytest.mark.parametrize("how", ["vector_entry_point", "sync"])
def test_each_seed_counts_wherever_it_stands(how):
    agent = quick_agent(gymnasium.make_vec("CartPole-v1", 4, how, max_episode_steps=600))
    assert agent.cfg.env.eval_max_episode_steps == 600
    firsts = []
    agent.compare(lambda seen, new_episode: firsts.append(tuple(seen)) or 0 if new_episode else 0, [0, 7, 8, 9])
    assert len(set(firsts)) == 4
    alone = [agent.batch_evaluate(seeds=[seed]).scores[0] for seed in range(10)]
    assert len(set(alone)) > 1
    assert agent.batch_evaluate(seeds=[0, 7, 8, 9, 1]).scores == [alone[seed] for seed in (0, 7, 8, 9, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_the_arcades_own_vector_follows_each_seed(mode):
    ale = pytest.importorskip("ale_py")
    options = {"max_num_frames_per_episode": 200, "img_height": 16, "img_width": 16, "autoreset_mode": mode}

    class Sums(VectorWrapper):
        """Pays for what is on the screen, so that a score tells episodes apart."""

        def step(self, actions):
            observations, _, *ends, info = self.env.step(actions)
            return observations, observations.sum((1, 2, 3)) * ~(ends[0] | ends[1]) / 1000, *ends, info

    def make(count, **more):
        return Sums(ale.AtariVectorEnv("freeway", count, **options, **more))

    agent = quick_agent(partial(make, 3), VALUES)
    assert agent.train(200).train_episodes == 3
    together = agent.batch_evaluate(seeds=SEEDS)
    assert len(set(together.scores)) > 3
    assert together == agent.batch_evaluate(seeds=SEEDS, env=partial(make, 1))
    with pytest.raises(ConfigError, match="Leave batch_size out"):
        quick_agent(lambda: make(3, batch_size=2))


class ResetsAll(VectorWrapper):
    def __init__(self):
        super().__init__(Native(DISABLED))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(Native, SAME, None), r"without info\['final_obs'\]"),
        (partial(Native, SAME, None, is_declared=False), r"Declare metadata\['autoreset_mode'\]"),
        (ResetsAll, "reset_mask"),
    ],
)
def test_restarts_that_would_spoil_the_data_are_named(make, message):
    with pytest.raises(EnvError, match=message):
        quick_agent(make).train(60)


def test_a_mode_is_not_taken_from_metadata_that_others_share(monkeypatch):
    class Unsaid(Native):
        def __init__(self):
            super().__init__(NEXT)
            del self.metadata

    monkeypatch.setitem(VectorEnv.metadata, "autoreset_mode", SAME)  # as making one of ALE's does
    assert quick_agent(Unsaid, VALUES).train(30).train_episodes


def test_a_given_instance_stays_open_and_has_one_use():
    training, judging = (AsyncVectorEnv([Ticket] * 2) for _ in range(2))
    agent = quick_agent(training, VALUES, eval_env=judging)
    for _ in range(2):
        assert agent.train(8).best_reward
        agent.close()
    with pytest.raises(ConfigError, match="same VectorEnv twice"):
        agent.batch_evaluate(env=training)
    training.close()
    judging.close()


def test_a_copy_of_an_agent_knows_that_its_one_environment_is_a_vector():
    agent = quick_agent(lambda: SyncVectorEnv([Steady]), {"env.evaluator_env_num": 1})
    assert copy.deepcopy(agent).train(10).best_reward == 5


def test_a_vector_that_was_made_without_a_render_mode_is_filmed():
    agent = quick_agent(lambda: SyncVectorEnv([Painted] * 2))
    assert len(frames_of(agent.deploy(enable_save_replay=True).videos[0])) == 6


def test_a_batch_that_is_no_vector_env_is_refused_by_name():
    batched = type("Batched", (Steady,), {"num_envs": 8})
    for given in (batched, batched()):
        with pytest.raises(ConfigError, match=r"Batched is a batch of 8.*make_vec"):
            quick_agent(given)


def test_the_vectors_of_stable_baselines_are_refused_by_name():
    make_vec_env = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env
    for given in (make_vec_env("CartPole-v1"), partial(make_vec_env, "CartPole-v1", 2)):
        with pytest.raises(ConfigError, match="DummyVecEnv is a VecEnv of Stable-Baselines3"):
            quick_agent(given)


@pytest.mark.parametrize("how", ["sync", "async", "vector_entry_point"])
def test_an_instance_that_differs_from_its_spec_is_not_evaluated_by_that(how):
    env = gymnasium.make_vec("CartPole-v1", 2, how)
    env.reset(seed=0)
    assert changed_attribute(env) is None
    env.set_attr("force_mag", 100.0) if how.endswith("sync") else setattr(env, "force_mag", 100.0)
    with pytest.raises(ConfigError, match="would have another force_mag"):
        quick_agent(env)
    env.close()


class Reusing(Steady):
    def __init__(self):
        super().__init__()
        self.seen = np.zeros(1, np.float32)

    def reset(self, **options):
        super().reset(**options)
        self.seen[:] = 0
        return self.seen, {}

    def step(self, action):
        self.seen += 0.1
        return self.seen, *super().step(action)[1:]


def test_last_observations_that_a_reset_overwrites_are_refused_and_equal_ones_are_not():
    with pytest.raises(ConfigError, match="reuses its observation's array"):
        quick_agent(lambda: SyncVectorEnv([Reusing] * 2, autoreset_mode=AutoresetMode.SAME_STEP)).train(20)
    steady = quick_agent(lambda: SyncVectorEnv([Steady] * 2, autoreset_mode=AutoresetMode.SAME_STEP))
    assert steady.train(20).train_steps == 20


def test_evaluation_follows_a_longer_time_limit_of_its_own_environment():
    def limited(steps):
        return lambda: gymnasium.wrappers.TimeLimit(Steady(length=-1), steps)

    assert quick_agent(limited(12_000)).cfg.env.eval_max_episode_steps == 12_000
    assert quick_agent(limited(3), eval_env=limited(7)).batch_evaluate(2).scores == [7, 7]
    assert quick_agent(limited(3), {"env.eval_max_episode_steps": 5}, eval_env=limited(7)).deploy().cut_returns == [5]
    assert quick_agent("Pendulum-v1", {"env.eval_kwargs.max_episode_steps": 210}).deploy().lengths == [210]
