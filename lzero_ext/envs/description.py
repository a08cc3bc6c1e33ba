"""What an agent knows of an environment without having one open."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces

from lzero_ext.envs.actions import MAX_LISTED, ActionCodec
from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.game import SelfPlay
from lzero_ext.envs.game_survey import find_counts, is_plain_board
from lzero_ext.envs.legacy import layers_of
from lzero_ext.envs.masks import mask_method_of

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
    time_limit: int | None = None  # the registered one
    flattened_keys: tuple[str, ...] = ()  # of a Dict that a wrapper has flattened, in their order there
    running_statistics: tuple[str, ...] = ()  # the wrappers that keep some
    frame_rate: float = 30
    action_names: tuple[str, ...] = ()
    players: int = 1
    reads_player: bool | None = None  # whether a game's observations have had the mover's seat added
    counts: tuple[tuple[int, int], ...] = ()  # these two are from `game_survey.py`, unless the settings have them
    is_plain_board: bool = False
    vector_size: int | None = None  # a VectorEnv's number of environments


def describe_spaces(
    cfg: Mapping[str, Any], observation_space: Any, action_space: Any, has_mask_method: bool = False
) -> EnvDescription:
    """`cfg` is an adapter's."""
    model_type, layout = cfg.get("encoding", {}).get("model_type", "mlp"), cfg.get("image_layout", "auto")
    levels = cfg.get("each_dim_disc_size", 11) if cfg.get("manually_discretization") else None
    observations = ObservationCodec(observation_space, model_type, layout)
    actions = ActionCodec(action_space, levels, cfg.get("max_listed_actions", MAX_LISTED), has_mask_method)
    return EnvDescription(observation_space, action_space, observations, actions, has_mask_method)


def describe_env(cfg: Mapping[str, Any], env: gymnasium.Env) -> EnvDescription:
    declared, layers = (getattr(env, f"{kind}_space", None) for kind in ("observation", "action")), list(layers_of(env))
    flattened = [layer.env.observation_space for layer in layers if type(layer).__name__ == "FlattenObservation"]
    meanings = getattr(layers[-1], "get_action_meanings", None)
    described = describe_spaces(cfg, next(declared), next(declared), mask_method_of(env) is not None)
    if isinstance(game := layers[-1], SelfPlay) and cfg.get("encoding", {}).get("counts") is None:
        described = described._replace(counts=find_counts(game, described.observations))
    if isinstance(game, SelfPlay) and cfg.get("encoding", {}).get("learns_rules") is None:
        described = described._replace(is_plain_board=is_plain_board(game, described.observations))
    return described._replace(
        time_limit=env.spec.max_episode_steps if env.spec else None,
        flattened_keys=tuple(key for space in flattened for key in _keys_in_order(space)),
        running_statistics=running_statistics_in(layers),
        players=1 + isinstance(layers[-1], SelfPlay),
        reads_player=layers[-1].shows_player if isinstance(layers[-1], SelfPlay) else None,
        frame_rate=env.metadata.get("render_fps") or 30,
        action_names=tuple(meanings() if meanings else _ACTION_NAMES.get(env.spec.name if env.spec else "", ())),
    )


def running_statistics_in(layers: list[Any]) -> tuple[str, ...]:
    return tuple(type(layer).__name__ for layer in layers if _keeps_running_statistics(layer))


def _keys_in_order(space: Any) -> list[str]:
    children = getattr(space, "spaces", ())
    if not isinstance(children, Mapping):
        return [key for child in children for key in _keys_in_order(child)]
    return [name for key, child in children.items() for name in (str(key), *_keys_in_order(child))]


def _keeps_running_statistics(layer: Any) -> bool:
    """Gymnasium, gym, Stable-Baselines3 and DI-engine all keep theirs in a class of this name."""
    has_some = any(type(value).__name__ == "RunningMeanStd" for value in getattr(layer, "__dict__", {}).values())
    return has_some and getattr(layer, "update_running_mean", True)
