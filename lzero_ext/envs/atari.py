"""The Atari 100k protocol, and the scores that its results are normalised by."""

import re
from typing import Any, cast

import gymnasium
import numpy as np

from lzero_ext.config.presets import ATARI_ID, ATARI_PROTOCOL_ARGUMENTS
from lzero_ext.config.settings import AtariSettings

# Random play, and a human tester (the standard figures, as DeepMind's dqn_zoo and rliable tabulate them).
REFERENCE_SCORES = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "DemonAttack": (152.1, 1971.0),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Hero": (1027.0, 30826.4),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MsPacman": (307.3, 6951.6),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "RoadRunner": (11.5, 7845.0),
    "Seaquest": (68.4, 42054.7),
    "UpNDown": (533.4, 11693.2),
}
_FRAMES_PER_SECOND = 60


def human_normalised(env_id: str | None, score: float) -> float | None:
    """0 is random play and 1 the human's. None for anything but the 26 games."""
    name = re.fullmatch(ATARI_ID, (env_id or "").rpartition(":")[2])
    if not name or (game := name[1] or name[2]) not in REFERENCE_SCORES:
        return None
    random, human = REFERENCE_SCORES[game]
    return (score - random) / (human - random)


def id_with_protocol(env_id: str | None) -> str | None:
    """For another name of a game, such as Pong-v4 or ALE/Pong. The games must have been registered."""
    if not env_id or re.fullmatch(ATARI_ID, env_id):
        return None
    proper = "ALE/" + re.sub(r"^ALE/|(NoFrameskip|Deterministic)?(-v\d+)?$", "", env_id) + "-v5"
    known = gymnasium.registry.get(env_id)
    return proper if proper in gymnasium.registry and (not known or "ale_py" in str(known.entry_point)) else None


def protocol_arguments(settings: AtariSettings) -> dict[str, Any]:
    """For `gymnasium.make`. They make a game the same under either of its names."""
    screen = "grayscale" if settings.gray_scale else "rgb"
    return dict(zip(ATARI_PROTOCOL_ARGUMENTS, (1, settings.sticky_actions, screen), strict=True))


def with_protocol(env: gymnasium.Env, settings: AtariSettings, frame_skip: int, is_train: bool) -> gymnasium.Env:
    env = gymnasium.wrappers.AtariPreprocessing(
        env, settings.noop_max, frame_skip, settings.screen_size, grayscale_obs=settings.gray_scale
    )
    env.metadata = {**env.metadata, "render_fps": _FRAMES_PER_SECOND / frame_skip}
    if is_train and settings.episode_life:
        env = _LivesAsEpisodes(env)
    if is_train and settings.clip_rewards:
        env = gymnasium.wrappers.TransformReward(env, lambda reward: np.sign(float(reward)))
    return _Slipping(env, settings.eval_epsilon) if settings.eval_epsilon and not is_train else env


class _Slipping(gymnasium.ActionWrapper):
    """Now and then a random action. A greedy agent could otherwise wait for ever in a game that waits for FIRE."""

    def __init__(self, env: gymnasium.Env, chance: float) -> None:
        super().__init__(env)
        self._chance = chance

    def action(self, action: Any) -> Any:
        count = cast(gymnasium.spaces.Discrete, self.action_space).n
        return int(self.np_random.integers(count)) if self.np_random.random() < self._chance else action


class _LivesAsEpisodes(gymnasium.Wrapper):
    """A lost life terminates the episode, and the next one starts where the game stands."""

    _unfinished: tuple[Any, dict[str, Any]] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._unfinished or self.env.reset(seed=seed, options=options)
        self._unfinished, self._lives = None, info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # Some games show no lives for a few frames before they end.
        if 0 < info["lives"] < self._lives and not (terminated or truncated):
            self._unfinished, terminated = (observation, info), True
        self._lives = info["lives"]
        return observation, reward, terminated, truncated, info
