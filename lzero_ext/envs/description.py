"""What an agent knows of an environment without having one open."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv

from lzero_ext.envs.actions import MAX_LISTED, ActionCodec
from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.game import SelfPlay
from lzero_ext.envs.game_survey import find_counts, hides_information, is_plain_board
from lzero_ext.envs.interface import layers_of
from lzero_ext.envs.legality import IsLegal, Legality
from lzero_ext.envs.masks import mask_method_of
from lzero_ext.envs.rendering import frame_rate_of
from lzero_ext.model.history import History
from lzero_ext.model.memory import Memory

_ACTION_NAMES = {
    "Acrobot": ("left", "none", "right"),
    "CartPole": ("left", "right"),
    "LunarLander": ("idle", "left", "main", "right"),
    "MountainCar": ("left", "none", "right"),
}
_NORMALISERS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}  # by the attribute that shows one


class EnvDescription(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space
    observations: ObservationCodec
    actions: ActionCodec
    history: History
    has_masks: bool = False  # whether it has a mask method, or the first reset's mask forbade something
    time_limit: int | None = None  # the registered one, or that of a `TimeLimit`
    flattened_keys: tuple[str, ...] = ()  # of a Dict that a wrapper has flattened, in their order there
    running_statistics: tuple[str, ...] = ()  # the wrappers that keep some
    faint_images: tuple[str, ...] = ()  # of the first observation that was looked at
    frame_rate: float = 30
    action_names: tuple[str, ...] = ()
    players: int = 1
    reads_player: bool | None = None  # whether a game's observations have had the mover's seat added
    counts: tuple[tuple[int, int], ...] = ()  # these two are from `game_survey.py`, unless the settings have them
    is_plain_board: bool = False
    hides_information: bool = False
    simulator_search: str | None = None  # what suits its copies, if they have been tried
    vector_size: int | None = None  # a VectorEnv's number of environments
    mask_kind: str = ""  # of a mask that the search's does not give away: "combinations", or "parts" beside `is_legal`
    is_legal: IsLegal | None = None  # the user's function. A pool's description lacks it, since it may not be pickled

    @property
    def legality(self) -> Legality:
        return Legality(self.actions, self.is_legal)

    def needs_masks(self, was_masked: bool) -> bool:
        """`was_masked`: whether the search has been given a mask that forbids something."""
        return bool(self.mask_kind or ((was_masked or self.has_masks) and not self.is_legal))

    @property
    def encoding(self) -> tuple[Any, ...]:
        """What the environments of one agent must share. The bounds of a plain observation are not used."""
        parts = [(part.path, part.stop, part.dtype, part.image) for part in self.observations.parts]
        return self.action_space, parts


def describe_spaces(
    cfg: Mapping[str, Any], observation_space: Any, action_space: Any, has_mask_method: bool = False
) -> EnvDescription:
    """`cfg` is an adapter's."""
    model_type, layout = cfg.get("encoding", {}).get("model_type", "mlp"), cfg.get("image_layout", "auto")
    levels = cfg.get("each_dim_disc_size", 11) if cfg.get("manually_discretization") else None
    observations = ObservationCodec(observation_space, model_type, layout)
    listed, mask_layout = cfg.get("max_listed_actions", MAX_LISTED), cfg.get("mask_layout", "auto")
    actions = ActionCodec(action_space, levels, listed, has_mask_method, mask_layout)
    history = history_for(cfg.get("encoding", {}), observations, actions)
    return EnvDescription(observation_space, action_space, observations, actions, history, has_mask_method)


def history_for(model: Mapping[str, Any], observations: ObservationCodec, actions: ActionCodec) -> History:
    """`model` has those of the settings `policy.model` that decide the encoding."""
    memory = Memory(observations.images, math.prod(observations.shape), actions.kind) if model.get("memory") else None
    return History(model.get("frame_stack_num", 1), memory)


def with_stack(description: EnvDescription, frames: int) -> EnvDescription:
    return description._replace(history=History(frames, description.history.memory))


def describe_env(cfg: Mapping[str, Any], env: gymnasium.Env) -> EnvDescription:
    layers = list(layers_of(env))
    flattened = [layer.env.observation_space for layer in layers if type(layer).__name__ == "FlattenObservation"]
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    meanings = getattr(layers[-1], "get_action_meanings", None)
    declared = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    described = describe_spaces(cfg, *declared, mask_method_of(env) is not None)._replace(
        time_limit=min(limits, default=env.spec.max_episode_steps if env.spec else None),
        flattened_keys=tuple(key for space in flattened for key in _keys_in_order(space)),
        running_statistics=running_statistics_in(env),
        frame_rate=frame_rate_of(env),
        action_names=tuple(meanings() if meanings else _ACTION_NAMES.get(env.spec.name if env.spec else "", ())),
    )
    if not isinstance(game := layers[-1], SelfPlay):
        return described
    given = cfg.get("encoding", {})  # a survey plays games, so it is skipped where the settings have the answer
    return described._replace(
        players=2,
        reads_player=game.shows_player,
        counts=find_counts(game, described.observations) if given.get("counts") is None else (),
        is_plain_board=given.get("learns_rules") is None and is_plain_board(game, described.observations),
        hides_information=bool(cfg.get("surveys")) and hides_information(game),
    )


def _keys_in_order(space: Any) -> list[str]:
    children = getattr(space, "spaces", ())
    if not isinstance(children, Mapping):
        return [key for child in children for key in _keys_in_order(child)]
    return [name for key, child in children.items() for name in (str(key), *_keys_in_order(child))]


def running_statistics_in(env: Any) -> tuple[str, ...]:
    """The names of wrappers with running statistics that are not frozen, also inside a vector environment."""
    return tuple(dict.fromkeys(_layers_with_statistics(env, set())))


def _layers_with_statistics(layer: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(layer))
    own = getattr(layer, "__dict__", {})
    if any(map(_is_running_mean, own.values())) and getattr(layer, "update_running_mean", True):
        yield type(layer).__name__
    if isinstance(layer, AsyncVectorEnv):
        can_freeze = all(layer.call("has_wrapper_attr", "update_running_mean"))
        if not can_freeze or any(layer.get_attr("update_running_mean")):
            yield from (name for key, name in _NORMALISERS.items() if any(layer.call("has_wrapper_attr", key)))
    batched = own["envs"] if isinstance(own.get("envs"), list) else ()
    for inner in (own.get("env"), own.get("_env"), *batched):  # DI-engine's wrappers have `_env`
        if hasattr(inner, "step") and id(inner) not in seen:
            yield from _layers_with_statistics(inner, seen)


def _is_running_mean(value: Any) -> bool:
    """Gymnasium, gym, Stable-Baselines3 and DI-engine give theirs the same name, and home-made ones the same parts."""
    has_parts = {"mean", "count"} <= {name.strip("_") for name in getattr(value, "__dict__", ())}
    return type(value).__name__ == "RunningMeanStd" or (has_parts and hasattr(value, "update"))
