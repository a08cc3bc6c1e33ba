"""Plays any function on given seeds, and compares two on the same ones."""

import contextlib
import dataclasses
import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy  # it loads `stats`, which is slow, on first use

from lzero_ext.algorithm.context import EnvironmentSource, Observations
from lzero_ext.algorithm.evaluator import play_episodes
from lzero_ext.algorithm.randomness import Isolation
from lzero_ext.algorithm.results import Episode, EvalReturn
from lzero_ext.display import html_table
from lzero_ext.envs.legality import Legality
from lzero_ext.errors import ConfigError

# From an observation, its mask, whether an episode starts, and a function that gives the live environment.
Controller = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Comparison:
    agent: EvalReturn
    baseline: EvalReturn
    difference: float  # the mean of the agent's score less the baseline's, on the seeds where neither was cut
    interval: tuple[float, float]  # 95%, by Student's t on the paired differences
    seeds: list[int]
    names: tuple[str, str] = ("Agent", "Baseline")  # as they are printed

    @property
    def cut_seeds(self) -> list[int]:
        """Those that are left out, because the agent's episode or the baseline's was cut."""
        pairs = zip(self.seeds, self.agent.scores, self.baseline.scores, strict=True)
        return [seed for seed, ours, theirs in pairs if math.isnan(ours - theirs)]

    def __str__(self) -> str:
        count = len(self.seeds) - len(self.cut_seeds)
        scores = f"{self.names[0]} {self.agent.eval_value:.5g}, {self.names[1].lower()} {self.baseline.eval_value:.5g}"
        found = "{}: {:+.4g} (95%: {:+.4g} to {:+.4g}) on {} seeds".format(
            scores, self.difference, *self.interval, count
        )
        sides = dict(zip(self.names, (self.agent, self.baseline), strict=True))
        notes = [f"{name}: {side.cut_note}" for name, side in sides.items() if side.cut_returns]
        return "\n".join([found if count else "No seed has a score for both.", *notes])

    def _repr_html_(self) -> str:
        row = (
            self.agent.eval_value,
            self.baseline.eval_value,
            self.difference,
            "{:.4g} to {:.4g}".format(*self.interval),
        )
        head, cut = (*self.names, "Difference", "95% interval", "Seeds", "Cut"), len(self.cut_seeds)
        return html_table([(*row, len(self.seeds) - cut, cut)], head)


def compare_scores(agent: EvalReturn, baseline: EvalReturn, seeds: list[int]) -> Comparison:
    differences = np.subtract(agent.scores, baseline.scores)
    differences = differences[~np.isnan(differences)]
    count = len(differences)
    mean = float(differences.mean()) if count else math.nan
    margin = float(scipy.stats.t.ppf(0.975, count - 1) * scipy.stats.sem(differences)) if count > 1 else math.nan
    return Comparison(agent, baseline, mean, (mean - margin, mean + margin), seeds)


def as_controller(baseline: Any) -> Controller:
    """It gets the mask if it has a parameter for that. Any `reset` of its own is called before each episode."""
    if not callable(function := getattr(baseline, "act", baseline)):
        raise ConfigError(f"The baseline must be a function from an observation to an action, not {baseline!r}.")
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a built-in
        parameters = {}  # type: ignore[assignment]
    needed = [
        p
        for p in parameters.values()
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]

    def control(observation: Any, mask: Any, is_new: bool, env: Callable[[], Any], **more: Any) -> Any:
        if is_new and hasattr(baseline, "reset"):
            baseline.reset()
        offered = {"action_mask": mask, "new_episode": is_new, **more}
        if getattr(getattr(getattr(baseline, "policy", None), "settings", None), "uses_simulator", False):
            offered["env"] = env()
        if len(needed) == 2 and needed[1].name not in offered:
            return function(observation, mask)
        return function(observation, **{name: value for name, value in offered.items() if name in parameters})

    return control


def name_of_code(code: Any) -> str:
    code = code.func if isinstance(code, functools.partial) else code
    return getattr(code, "__qualname__", type(code).__name__).rpartition("<locals>.")[2]


def play_each(
    envs: EnvironmentSource, legality: Legality, controller: Controller, seeds: Sequence[int], name: str
) -> list[Episode]:
    """One at a time, so that an episode follows from its seed even where it draws from the global generators."""

    def decide(seed: int, own: Isolation, seen: Observations, rewards: list[list[float]]) -> np.ndarray:
        with own.active():
            chosen = controller(pool.raw[0], pool.raw[1], not rewards[0], lambda: pool.simulators([0])[0].env)
        action = np.empty(1, object)
        try:
            action[0] = legality.checked(chosen, *pool.raw)
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"{name} played {reprlib.repr(chosen)} at step {len(rewards[0])} of seed {seed}, which is "
                f"not legal: {error}. A comparison is fair only if both sides keep to the same actions."
            ) from None
        return action

    episodes = []
    with contextlib.closing(envs.open(1, is_train=False, raw=True)) as pool:
        for seed in seeds:
            own = Isolation(np.random.default_rng([seed, 1]))
            with Isolation(np.random.default_rng(seed)).active():
                episodes += play_episodes(pool, [seed], functools.partial(decide, seed, own))
    return episodes
