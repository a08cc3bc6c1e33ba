import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import quick_agent
from toys import Match, Steady

STALLED = "Training earns no more than it did at the start"


class Hopeless(gymnasium.Env):
    """Actions change nothing. It shows `show(time, rng)`, and pays 1 at every `period`-th step."""

    observation_space, action_space = spaces.Box(-1, 1, (4,)), spaces.Discrete(2)

    def __init__(self, show, period):
        self.show, self.period, self.steps = show, period, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observation(), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        return self._observation(), float((self.steps - 1) % self.period == 0), False, self.time == 10, {}

    def _observation(self):
        return np.full(4, self.show(self.time, self.np_random), np.float32)


def clock(time, rng):
    return time / 10


@pytest.fixture(autouse=True)
def _less_patience(monkeypatch):
    monkeypatch.setattr("lzero_ext.algorithm.progress._PATIENCE", 200)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (lambda: Steady(reward=-1.0), "Every step has paid -1 and no episode has terminated"),
        (lambda: Hopeless(lambda *_: 0, 2), "The observation has never changed"),
        (lambda: Hopeless(clock, 1000), "steps have paid a reward"),
        (lambda: Hopeless(lambda _, rng: rng.uniform(-1, 1, 4), 2), "The model foresees only"),
        (lambda: Hopeless(clock, 2), "check that the actions can change the rewards"),
    ],
)
def test_a_run_that_is_not_learning_says_why(env, reason, caplog):
    quick_agent(env, {"policy.replay_ratio": 0.5}).train(600)
    assert STALLED in caplog.text
    assert reason in caplog.text


def test_one_that_learns_or_has_only_begun_says_nothing(caplog):
    quick_agent(Match, {"policy.replay_ratio": 0.5}).train(600)
    quick_agent(lambda: Steady(reward=-1.0)).train(100)
    assert STALLED not in caplog.text
