"""What an agent knows of an environment without having one open."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces

from lzero_ext.envs.actions import MAX_LISTED, ActionCodec
from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.game import SelfPlay
from lzero_ext.envs.game_survey import find_counts, hides_information, is_plain_board
from lzero_ext.envs.legacy import layers_of
from lzero_ext.envs.masks import mask_method_of
from lzero_ext.envs.running_statistics import running_statistics_in

_ACTION_NAMES = {
    "Acrobot": ("left", "none", "right"),
    "CartPole": ("left", "right"),
    "LunarLander": ("idle", "left", "main", "right"),
    "MountainCar": ("left", "none", "right"),
}


class EnvDescription(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space
    observations: ObservationCodec
    actions: ActionCodec
    has_mask_method: bool = False
    starts_masked: bool = False  # whether the first reset's mask forbade something
    time_limit: int | None = None  # the registered one, or that of a `TimeLimit`
    flattened_keys: tuple[str, ...] = ()  # of a Dict that a wrapper has flattened, in their order there
    running_statistics: tuple[str, ...] = ()  # the wrappers that keep some
    frame_rate: float = 30
    action_names: tuple[str, ...] = ()
    players: int = 1
    reads_player: bool | None = None  # whether a game's observations have had the mover's seat added
    counts: tuple[tuple[int, int], ...] = ()  # these two are from `game_survey.py`, unless the settings have them
    is_plain_board: bool = False
    hides_information: bool = False
    vector_size: int | None = None  # a VectorEnv's number of environments

    @property
    def has_masks(self) -> bool:
        return self.has_mask_method or self.starts_masked

    @property
    def encoding(self) -> tuple[Any, ...]:
        """What the environments of one agent must share. The bounds of a plain observation are not used."""
        parts = [(part.path, part.stop, part.dtype, part.image) for part in self.observations.parts]
        return self.action_space, parts


Check = Callable[[EnvDescription], None]  # a pool calls it once a reset has settled the spaces


def describe_spaces(
    cfg: Mapping[str, Any], observation_space: Any, action_space: Any, has_mask_method: bool = False
) -> EnvDescription:
    """`cfg` is an adapter's."""
    model_type, layout = cfg.get("encoding", {}).get("model_type", "mlp"), cfg.get("image_layout", "auto")
    levels = cfg.get("each_dim_disc_size", 11) if cfg.get("manually_discretization") else None
    observations = ObservationCodec(observation_space, model_type, layout)
    listed, mask_layout = cfg.get("max_listed_actions", MAX_LISTED), cfg.get("mask_layout", "auto")
    actions = ActionCodec(action_space, levels, listed, has_mask_method, mask_layout)
    return EnvDescription(observation_space, action_space, observations, actions, has_mask_method)


def describe_env(cfg: Mapping[str, Any], env: gymnasium.Env) -> EnvDescription:
    declared, layers = (getattr(env, f"{kind}_space", None) for kind in ("observation", "action")), list(layers_of(env))
    flattened = [layer.env.observation_space for layer in layers if type(layer).__name__ == "FlattenObservation"]
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    meanings = getattr(layers[-1], "get_action_meanings", None)
    described = describe_spaces(cfg, next(declared), next(declared), mask_method_of(env) is not None)
    if isinstance(game := layers[-1], SelfPlay) and cfg.get("encoding", {}).get("counts") is None:
        described = described._replace(counts=find_counts(game, described.observations))
    if isinstance(game, SelfPlay) and cfg.get("encoding", {}).get("learns_rules") is None:
        described = described._replace(is_plain_board=is_plain_board(game, described.observations))
    if isinstance(game, SelfPlay) and cfg.get("surveys"):
        described = described._replace(hides_information=hides_information(game))
    return described._replace(
        time_limit=min(limits, default=env.spec.max_episode_steps if env.spec else None),
        flattened_keys=tuple(key for space in flattened for key in _keys_in_order(space)),
        running_statistics=running_statistics_in(env),
        players=1 + isinstance(layers[-1], SelfPlay),
        reads_player=layers[-1].shows_player if isinstance(layers[-1], SelfPlay) else None,
        frame_rate=env.metadata.get("render_fps") or 30,
        action_names=tuple(meanings() if meanings else _ACTION_NAMES.get(env.spec.name if env.spec else "", ())),
    )


def _keys_in_order(space: Any) -> list[str]:
    children = getattr(space, "spaces", ())
    if not isinstance(children, Mapping):
        return [key for child in children for key in _keys_in_order(child)]
    return [name for key, child in children.items() for name in (str(key), *_keys_in_order(child))]
