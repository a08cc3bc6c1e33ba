"""What changes over a run. Unless `fit_schedules` is on, none of it depends on the `step` of a `train` call."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.config.settings import PolicySettings, Settings
from lzero_ext.replay import Batch
from lzero_ext.resumable import Resumable

_COSINE_UPDATES = 1_000_000  # as in LightZero
_OFFLINE_PASSES = 30
_EASING_UPDATES = 5_000
_FIRST_DISCOUNT, _LAST_HORIZON = 0.97, 3  # as in BBF (arXiv 2305.19452)


class Horizon(NamedTuple):
    """Of the returns for now. It is written into a batch, since a compiled update holds its settings as constants."""

    steps: int
    discount_share: float  # of `discount_factor`
    no_discount: float  # the share that undoes it
    is_plain: bool  # whether no observation between a return's ends is read

    def apply(self, batch: Batch) -> None:
        """The steps beyond it become ones that change nothing."""
        steps = self.steps
        batch.signs[:steps] = np.sign(batch.signs[:steps]) * self.discount_share
        batch.signs[steps:], batch.rewards[steps:] = self.no_discount, 0
        for column in (batch.legal, batch.is_step, batch.is_terminal, batch.is_searched, batch.search_values):
            column[steps + 1 :] = column[steps]
        batch.observations[-1 if self.is_plain else steps + 1 :] = batch.observations[steps]  # it may be on a GPU


class Schedules:
    def __init__(self, settings: Settings) -> None:
        self._policy, self._fits, self.budget = settings.policy, settings.fit_schedules, settings.max_env_step

    def plan(self, last_step: int) -> None:
        """For a `train` call that is to end there."""
        if self._fits and last_step:
            self.budget = last_step

    def exploration(self, env_steps: int, updates: int) -> dict[str, float]:
        """The arguments of `EfficientZero.explore`."""
        return {"temperature": self.temperature(env_steps, updates), "epsilon": self.epsilon(env_steps)}

    def is_reanalysis_due(self, updates: int) -> bool:
        # An untrained network has nothing to say, so the first comes after one interval.
        return self._policy.use_reanalyze and updates > 0 and updates % self._policy.reanalyze_interval == 0

    def temperature(self, env_steps: int, updates: int) -> float:
        if not self._policy.manual_temperature_decay:
            return self._policy.fixed_temperature_value
        done = self._share(env_steps, updates, self._policy.threshold_training_steps_for_final_temperature)
        return 1.0 if done < 0.5 else 0.5 if done < 0.75 else 0.25

    def epsilon(self, env_steps: int) -> float:
        eps = self._policy.eps
        if not eps.eps_greedy_exploration_in_collect:
            return 0.0
        left = max(0.0, 1 - env_steps / eps.decay) if eps.type == "linear" else math.exp(-env_steps / eps.decay)
        return eps.end + (eps.start - eps.end) * left

    def horizon(self, updates: int) -> Horizon | None:
        """Long returns with a low discount learn quickly, and short ones with a high discount learn exactly."""
        if not (policy := self._policy).horizon_annealing:
            return None
        done, discount = min(updates / policy.horizon_annealing, 1), policy.discount_factor
        longest = max(policy.td_steps, policy.unroll_length)  # the unrolled steps must stay as they are
        shortest = min(max(_LAST_HORIZON, policy.unroll_length), longest)
        now = 1 - (1 - min(_FIRST_DISCOUNT, discount)) ** (1 - done) * (1 - discount) ** done
        steps = round(longest ** (1 - done) * shortest**done)
        return Horizon(steps, now / discount, 1 / discount, policy.has_plain_returns and policy.model.num_q_heads > 0)

    def beta(self, env_steps: int) -> float:
        start = self._policy.priority_prob_beta
        return start + (1 - start) * min(1.0, env_steps / self.budget)

    def learning_rate(self, env_steps: int, updates: int) -> float:
        if self._policy.cos_lr_scheduler and not self._policy.piecewise_decay_lr_scheduler:
            return self._policy.learning_rate * (1 + math.cos(math.pi * min(updates / _COSINE_UPDATES, 1))) / 2
        if not self._policy.piecewise_decay_lr_scheduler:
            # Quick at first and steady later, whatever the length of the run.
            slowing = math.sqrt(1 + updates / (self._policy.lr_decay_updates or math.inf))
            return self._policy.learning_rate / min(slowing, 10)
        done = self._share(env_steps, updates, self._policy.threshold_training_steps_for_final_lr)
        return self._policy.learning_rate * (1.0 if done < 0.5 else 0.1 if done < 1 else 0.01)

    def _share(self, env_steps: int, updates: int, planned_updates: int | None) -> float:
        return updates / planned_updates if planned_updates else env_steps / self.budget


def easing(own_updates: int, all_updates: int, settings: PolicySettings) -> float:
    """The share of the learning rate for loaded weights. Q heads would soon overfit a buffer that starts empty."""
    length = min(all_updates - own_updates, _EASING_UPDATES)
    return min((own_updates + 1) / length, 1.0) if length > 0 and settings.model.num_q_heads else 1.0


def offline_updates_for(steps: int, settings: PolicySettings) -> int:
    """Each logged step is sampled about 30 times. More would learn the logs' noise."""
    return min(max(_OFFLINE_PASSES * steps // settings.batch_size, 2_000), 100_000)


class UpdateClock(Resumable):
    """Says how many updates each collect has earned."""

    saved = ("_steps", "_episodes")

    def __init__(self, settings: Settings) -> None:
        self._policy = settings.policy
        self._ratio = Fraction(str(settings.policy.replay_ratio))  # exact, so that 0.1 × 10 steps is one update
        self._steps = self._episodes = self._credit = 0

    def advance(self, steps: int, episodes: int) -> int:
        policy = self._policy
        self._steps += steps
        self._episodes += episodes
        if self._episodes < policy.n_episode if policy.n_episode else self._steps < (policy.n_sample or 1):
            return 0
        due, self._credit = divmod(self._credit + self._steps * self._ratio.numerator, self._ratio.denominator)
        self._steps = self._episodes = 0
        return policy.update_per_collect or due

    def state(self) -> dict[str, Any]:
        return super().state() | {"credit": [self._credit, self._ratio.denominator]}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._credit = int(Fraction(*state["credit"]) * self._ratio.denominator)  # the ratio may have been changed
