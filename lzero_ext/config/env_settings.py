"""The section `env`."""

import sys
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from lzero_ext.config.env_arguments import as_stored
from lzero_ext.config.section import Count, Fraction, Natural, Section, setting


class ManagerSettings(Section):
    type: Literal["base", "subprocess"] = setting("base", "`subprocess` gives each environment its own process.")
    step_timeout: Count | None = setting(None, "An environment step longer than this many seconds ends the run.")
    reset_timeout: Count | None = setting(None, "The same limit for an environment reset.")
    context: Literal["auto", "fork", "forkserver", "spawn"] = setting(
        "auto", "How subprocesses start. `auto`: `fork` on Linux, else `spawn`, which CUDA in an environment needs."
    )

    @property
    def start_method(self) -> str:
        return self.context.replace("auto", "fork" if sys.platform == "linux" else "spawn")


class AtariSettings(Section):
    preprocess: bool = setting(True, "Apply the Atari 100k preprocessing. `false` uses the environment as registered.")
    screen_size: Annotated[int, Field(ge=8, le=210)] = setting(64, "Frames are resized to a square with this side.")
    gray_scale: bool = setting(True, "Use grey frames rather than colour.")
    noop_max: Natural = setting(30, "A game starts with up to this many no-op frames.")
    sticky_actions: Fraction = setting(0.0, "The probability that a frame repeats the previous frame's action.")
    eval_epsilon: Fraction = setting(0.005, "In evaluation, the probability that a random action replaces the agent's.")
    episode_life: bool = setting(True, "In training, a lost life ends the episode, and the next continues the game.")
    clip_rewards: bool = setting(True, "In training, a reward is replaced by its sign.")


class EnvSettings(Section):
    env_id: str | None = setting(None, "The Gymnasium id.")
    kwargs: dict[str, Any] = setting({}, "Keyword arguments for `gymnasium.make`, or for your `env=` function.")
    collector_env_num: Count = setting(4, "The number of parallel environments for training.")
    evaluator_env_num: Count = setting(10, "The number of parallel environments for evaluation.")
    n_evaluator_episode: Count = setting(10, "Episodes in one evaluation, unless its seeds are given.")
    eval_seeds: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)] | None = setting(
        None, "Evaluate in training on one episode for each of these seeds. Unset: on new seeds each time."
    )
    eval_kwargs: dict[str, Any] = setting({}, "Keyword arguments that replace those of `kwargs` for evaluation.")
    stop_value: float | None = setting(None, "Stop training when an evaluation's mean score reaches this.")
    collect_max_episode_steps: Count | None = setting(None, "Truncate training episodes at this length.")
    eval_max_episode_steps: Count | None = setting(
        None, "Cut evaluation episodes here, with no score. Unset: the environment's time limit, or else 10,000."
    )
    action_repeat: Count = setting(1, "Play each action this many times. They count as one step, with summed rewards.")
    from_pixels: bool = setting(False, "Observe what the environment renders, as a colour picture of 64×64.")
    manually_discretization: bool = setting(False, "Discretise a Box of actions into evenly spaced values.")
    each_dim_disc_size: Annotated[int, Field(ge=2, le=1024)] = setting(11, "Values per dimension when discretising.")
    max_listed_actions: Annotated[int, Field(ge=1, le=16_384)] = setting(
        4096, "The search lists up to this many combinations of a multi-part action, and otherwise samples."
    )
    mask_layout: Literal["auto", "combinations", "parts"] = setting(
        "auto", "Whether the mask of a multi-part action is for its `combinations` or its `parts`, where both fit."
    )
    image_layout: Literal["auto", "channels_first", "channels_last"] = setting(
        "auto", "The axis order of images: `channels_first`, `channels_last`, or `auto` to guess from the shape."
    )
    battle_mode: Literal["self_play_mode", "play_with_bot_mode"] = setting(
        "self_play_mode",
        "Games: train against itself, or with `play_with_bot_mode`, against the evaluation's opponent.",
    )
    allow_hidden_information: bool = setting(
        False, "Games: train although a player cannot see all. The agent never bluffs, and can be exploited."
    )
    allow_changed_spaces: bool = setting(
        False, "Load weights or data although the spaces differ from the stored ones, or data of another environment."
    )
    manager: ManagerSettings = ManagerSettings()
    atari: AtariSettings = AtariSettings()

    @field_validator("kwargs", "eval_kwargs")
    @classmethod
    def _as_stored(cls, value: dict[str, Any], info: ValidationInfo) -> Any:
        return as_stored(value, f"env.{info.field_name}")
