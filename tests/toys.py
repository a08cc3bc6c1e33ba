"""Tiny environments that are learnt in seconds, and a user's own model."""

import time
from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from lzero_ext.model import NetworkOutput


class Match(gymnasium.Env):
    """Shows one of two cues in any observation space. The action that belongs to the cue pays."""

    def __init__(self, space=None, cues=None, action_space=None, answers=(0, 1), reward=1.0, length=1):
        self.observation_space, self.action_space = space or spaces.Discrete(2), action_space or spaces.Discrete(2)
        self.cues, self.answers, self.reward, self.length = cues or (0, 1), answers, reward, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._show(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        right = np.array_equal(action, self.answers[self.cue])
        self.steps += 1
        return self._show(), self.reward * right, self.steps == self.length, False, {"is_success": right}

    def _show(self):
        self.cue = int(self.np_random.integers(2))
        return self.cues[self.cue]


class Masked(gymnasium.Env):
    """Raises on an illegal action. Action 0 would pay best if it were allowed, and the last mask is empty."""

    def __init__(self, where="info", dtype=bool, masks=((0, 1, 0), (0, 1, 1))):
        self.where, self.masks, self.action_space = where, np.array(masks, dtype), spaces.Discrete(3)
        self.observation_space = spaces.Discrete(7)
        if where == "observation":
            self.observation_space = spaces.Dict(time=spaces.Discrete(7), action_mask=spaces.MultiBinary(3))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._show()

    def step(self, action):
        if not self.mask[action]:
            raise RuntimeError(f"illegal action {action}")
        self.time += 1
        observation, info = self._show()
        return observation, (5.0, 0.0, 1.0)[action], self.time == 6, False, info

    def _show(self):
        self.mask = self.masks[self.time % len(self.masks)] * (self.time < 6)
        if self.where == "info":
            return self.time, {"action_mask": self.mask}
        return {"time": self.time, "action_mask": self.mask}, {}


class Steady(gymnasium.Env):
    """One state that pays `reward` at every step, and ends after `length` steps in the given way."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, end="truncated", length=5, reward=1.0):
        self.end, self.length, self.reward = end, length, reward

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        last = self.steps == self.length
        return (
            np.zeros(1, np.float32),
            self.reward,
            last and self.end != "truncated",
            last and self.end != "terminated",
            {},
        )


class Pushed(Steady):
    action_space = spaces.Box(-1, 1, (1,))


class Gamble(gymnasium.Env):
    """Action 0 pays 0.4. Action 1 pays 1 every other time."""

    observation_space, action_space, wins = spaces.Discrete(1), spaces.Discrete(2), False

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.wins ^= action == 1
        return 0, float(self.wins) if action else 0.4, True, False, {}


class Corridor(gymnasium.Env):
    """Pays only for 20 steps to the right in a row, each of which has a `cost`."""

    observation_space, action_space = spaces.Discrete(21), spaces.Discrete(2)

    def __init__(self, cost=0.0):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = self.place + 1 if action else 0
        return self.place, float(self.place == 20) - self.cost * action, self.place == 20, False, {}


class Faulty(Steady):
    """Calls `fault(observation, reward)` at its tenth step."""

    def __init__(self, fault):
        super().__init__(length=50)
        self.fault = fault

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return (*(self.fault(observation, reward) if self.steps == 10 else (observation, reward)), *rest)


class Painted(Steady):
    """Each frame is one grey, brighter at each step. Its sides are odd."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def render(self):
        return np.full((31, 45, 3), 40 * self.steps, np.uint8) if self.render_mode == "rgb_array" else None


class Slowed(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class GlobalNoise(gymnasium.ObservationWrapper):
    """Uses the global generator, as many home-made environments do."""

    def observation(self, observation):
        return observation + np.random.normal(0, 0.01, observation.shape)  # noqa: NPY002


class Spot(gymnasium.Env):
    """A bright spot on a noisy image. Action 0 pays if it is in the left half, and action 1 if in the right."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(7, 7, 3), axes=(0, 1), high=10, dtype=np.uint8):
        self.observation_space, self.axes, self.high = spaces.Box(0, high, shape, dtype), axes, high

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space, self.side = self.observation_space, int(self.np_random.integers(2))
        self.image = (self.np_random.random(space.shape) * 0.2 * self.high).astype(space.dtype)
        picture = np.moveaxis(self.image, self.axes, (0, 1))
        height, width = picture.shape[:2]
        size = max(1, width // 8)
        top, left = self.np_random.integers([height - size + 1, width // 3])
        (picture[:, ::-1] if self.side else picture)[top : top + size, left : left + size] = self.high
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.side), True, False, {}


class Drift(gymnasium.Env):
    """A dot crosses a grid. The action that names its direction pays, which no single frame shows."""

    observation_space, action_space = spaces.Box(0, 1, (5, 6, 1), bool), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.direction, self.steps = *self.np_random.integers([6, 2]), 0
        return self._show(), {}

    def step(self, action):
        self.steps += 1
        self.place = (self.place + 2 * self.direction - 1) % 6
        return self._show(), float(self.steps > 1 and action == self.direction), self.steps == 5, False, {}

    def _show(self):
        frame = np.zeros((5, 6, 1), bool)
        frame[2, self.place] = True
        return frame


class Aim(gymnasium.Env):
    """Shows one of two cues, and pays less the further the action is from the cue's answer, in the given units."""

    observation_space = spaces.Discrete(2)

    def __init__(self, action_space, answers, units=1):
        self.action_space, self.answers, self.units = action_space, np.array(answers), np.array(units)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.cue, -float(np.mean(np.abs(action - self.answers[self.cue]) / self.units)), True, False, {}


class OwnModel(nn.Module):
    """Meets the protocol and shares nothing with the built-in model: a 2-D latent, a GRU, dropout."""

    def __init__(self, inputs, actions, bins=51):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(inputs, 32), nn.Dropout(0.05), nn.Tanh())
        self.embedding, self.dynamics = nn.Embedding(actions, 32), nn.Linear(32, 32)
        self.memory, self.projector = nn.GRU(32, 16, num_layers=2), nn.Linear(32, 8)
        self.policy, self.value, self.prefix = nn.Linear(32, actions), nn.Linear(32, bins), nn.Linear(48, bins)

    def initial_inference(self, observation):
        x = self.encoder(observation)
        return NetworkOutput(x.view(-1, 4, 8), self.policy(x), self.value(x), None, (x.new_zeros(2, len(x), 16),))

    def recurrent_inference(self, latent, memory, action):
        x = self.dynamics(latent.flatten(1) * self.embedding(action)).tanh()
        summary, hidden = self.memory(x[None], memory[0])
        return NetworkOutput(
            x.view(-1, 4, 8), self.policy(x), self.value(x), self.prefix(torch.cat([summary[0], x], 1)), (hidden,)
        )

    def project(self, latent, with_grad=True):
        projection = self.projector(latent.flatten(1))
        return projection if with_grad else projection.detach()
