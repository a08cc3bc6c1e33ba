"""Checks the live environments that a user passes to `act`, and makes simulators of them."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium.wrappers import AtariPreprocessing

from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.interface import layers_of
from lzero_ext.envs.making import ActionRepeat
from lzero_ext.envs.simulator import EnvSimulator
from lzero_ext.errors import ConfigError

_REPEATERS = ActionRepeat, AtariPreprocessing


class LiveEnvs:
    """It keeps the last call's simulators, whose spare engines take a while to make."""

    def __init__(self, description: EnvDescription, is_wanted: bool, action_repeat: int) -> None:
        self._description, self._is_wanted, self._repeats = description, is_wanted, action_repeat
        self._last: dict[int, tuple[Any, EnvSimulator]] = {}

    def of(self, envs: Any, count: int) -> Callable[[], Sequence[EnvSimulator]] | None:
        """`envs` is a list with one for each of so many observations, or None."""
        if (envs is not None) != self._is_wanted:
            raise ConfigError(
                "This agent plans in copies of the environment, so pass the live one as env=. To do without, load "
                "the agent with policy.plan_with: model."
                if self._is_wanted
                else "env= is for an agent with policy.plan_with: environment. Leave it out, or load it with that."
            )
        if envs is None:
            return None
        if not isinstance(envs, list | tuple) or len(envs) != count:
            raise ConfigError(f"A batch of {count} observations needs a list of as many environments as env=.")
        self._last = kept = {id(env): self._last.get(id(env)) or (env, self._simulator(env)) for env in envs}
        return lambda: [kept[id(env)][1] for env in envs]

    def _simulator(self, env: Any) -> EnvSimulator:
        if isinstance(env, type) or not hasattr(env, "step") or hasattr(env, "num_envs"):
            raise ConfigError(f"env= must be the live environment that gave the observation, not {env!r}.")
        simulator, ours = EnvSimulator(env, self._description), self._description
        seen, repeats = simulator.env, any(isinstance(layer, _REPEATERS) for layer in layers_of(env))
        sees_alike = ObservationCodec(seen.observation_space).shape == ObservationCodec(ours.observation_space).shape
        if not sees_alike or seen.action_space != ours.action_space or (self._repeats > 1 and not repeats):
            raise ConfigError(
                "The environment that was passed as env= has other spaces or steps than the agent's. Make it with "
                "agent.make_env(), which adds any action repeat and preprocessing."
            )
        return simulator
