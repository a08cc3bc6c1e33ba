"""A Gymnasium `VectorEnv` as a pool: one call steps all of its environments."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from lzero_ext.algorithm.context import Observations
from lzero_ext.engine.imports import BaseEnvTimestep
from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.description import EnvDescription, describe_spaces, running_statistics_in
from lzero_ext.envs.interface import read_reward, snapshot
from lzero_ext.envs.legality import Legality
from lzero_ext.envs.masks import MASK_KEYS, find_mask
from lzero_ext.envs.pool import PoolOptions
from lzero_ext.envs.rendering import frame_rate_of, render_frame, switch_to_pictures
from lzero_ext.envs.vector_dialects import (
    FINAL_OBSERVATION_KEYS,
    autoreset_mode_of,
    holds_single_envs,
    info_of,
    mask_method_of_vector,
    require_new_observations,
    seed_list_type,
)
from lzero_ext.errors import ConfigError, EnvError, LzeroError
from lzero_ext.model.history import Running
from lzero_ext.rules.past import blank_pasts, remember

_MOST_IDLE_STEPS = 1000


class VectorPool:
    """An episode that has ended starts again by itself, so only a reset of all the environments takes seeds.

    In Gymnasium's default mode that restart takes up a step, which gives no timestep.
    """

    starts_together, steps = True, 0

    def __init__(self, env: VectorEnv, cfg: Mapping[str, Any], options: PoolOptions) -> None:
        _require_usable(env, cfg)
        self._env: Any = env
        self._cfg, self.options = cfg, options
        self._given: list[tuple[Any, Any]] = [(None, None)] * env.num_envs  # each one's own observation and mask
        self._mode, self._as_seeds = autoreset_mode_of(env), seed_list_type(env)
        self.count, self.seeded_count = env.num_envs, env.num_envs if self._as_seeds else 1
        self._has_ended, self._lengths = np.zeros(self.count, np.bool_), np.zeros(self.count, np.int64)
        self._restarted: tuple[Any, Any] | None = None  # the observations and info of episodes that began in a step
        self._pasts = np.empty(0)
        self._was_reset = self._keeps_last_observations = False
        self._describe()
        for drawing in getattr(env.unwrapped, "envs", [env.unwrapped]) if options.films else ():
            switch_to_pictures(drawing)

    def reset(self, seeds: Mapping[int, int]) -> None:
        """In training, only the first reset is seeded. Later ones restart the episodes that have just ended."""
        with self._watched("at a reset"):
            if self._was_reset and self._cfg["is_train"]:
                return self._restart()
            self._use_up_restarts()
            every = [seeds.get(env_id, env_id) for env_id in range(self.count)]
            observations, info = self._env.reset(seed=self._as_seeds(every) if self._as_seeds else every[0])
            if not self._was_reset:
                self._settle_spaces()
            self._was_reset, self._restarted, self._has_ended[:] = True, None, False
            self._show(observations, info, is_first=~self._has_ended)

    def step(self, env_ids: Sequence[int], actions: np.ndarray) -> list[Any]:
        """The environments that are not named must step too, and get any legal action."""
        with self._watched("in a step"):
            self._restart()
            before = self.current.values[rows := np.array(env_ids, np.int64)]
            timesteps = self._step(dict(zip(env_ids, actions, strict=True)))
            remember(self._pasts, rows, before, actions, self.current.values[rows])
            self._pasts[[i for i, step in enumerate(timesteps) if step is None]] = 0
        self.steps += len(env_ids)
        return [timesteps[env_id] for env_id in env_ids]

    def close(self) -> None:
        with contextlib.suppress(EOFError, ConnectionError):  # a worker has died, which has been reported
            self._env.close()

    def _describe(self) -> None:
        env, self._mask_method = self._env, mask_method_of_vector(self._env)
        spaces = env.single_observation_space, env.single_action_space
        self.description: EnvDescription = describe_spaces(self._cfg, *spaces, bool(self._mask_method))._replace(
            time_limit=env.spec and (env.spec.kwargs.get("max_episode_steps") or env.spec.max_episode_steps),
            running_statistics=running_statistics_in(env),
            frame_rate=frame_rate_of(env),
            vector_size=self.count,
        )
        self._running = Running(self.description.history)
        self._legality = Legality(self.description.actions, self._cfg.get("is_legal"))
        self.current = Observations(np.empty(0), np.ones((self.count, self.description.actions.count), np.bool_))

    def _settle_spaces(self) -> None:
        inner = self._env.unwrapped
        for space in inner.get_attr("action_space") if holds_single_envs(inner) else ():
            if space != inner.single_action_space:
                raise ConfigError(
                    f"The VectorEnv declares the actions {inner.single_action_space}, but after a reset its "
                    f"environments have {space}. Reset each once in the function that makes it."
                )
        self._describe()
        self.options.check(self.description)

    def _step(self, chosen: Mapping[int, Any]) -> list[Any]:
        is_restart = self._has_ended
        observations, rewards, terminated, truncated, info = self._env.step(self._as_batch(chosen))
        rewards = [*map(read_reward, np.asarray(rewards).reshape(self.count).tolist())]
        terminated, truncated = (np.asarray(flags, np.bool_).reshape(self.count) for flags in (terminated, truncated))
        self._has_ended, self._lengths = terminated | truncated, self._lengths + 1
        if (is_restart & self._has_ended).any() or (self._mode is None and np.any(is_restart * rewards)):
            raise ValueError(
                "the step after an episode's end was played, and did not only restart it. Declare "
                "metadata['autoreset_mode'], and if that is SameStep, give the last observation as info['final_obs']"
            )
        is_cut = (self._lengths >= (self.options.limit or np.inf)) & ~is_restart
        ends = np.flatnonzero(self._has_ended | is_cut).tolist()
        infos = {i: info_of(info, i, self.count) for i in ends if self._has_ended[i] or i in chosen}
        self._show(self._with_last_observations(observations, info, infos), info, is_first=is_restart)
        timesteps = [BaseEnvTimestep(None, reward, False, {}) for reward in rewards]
        for i, own in infos.items():
            last = _last_info(own) if self._has_ended[i] else own
            summary = {"terminated": bool(terminated[i]), "cut": not self._has_ended[i], "env_info": snapshot(last)}
            timesteps[i] = BaseEnvTimestep(None, rewards[i], True, summary)
        return [None if is_new else step for step, is_new in zip(timesteps, is_restart.tolist(), strict=True)]

    def _as_batch(self, chosen: Mapping[int, Any]) -> Any:
        codec, own = self.description.actions, chosen if self.options.raw else {}
        inside = {i: codec.encode(action) for i, action in own.items()} if own else chosen
        actions = [inside[i] if i in inside else codec.any_legal(self.current.legal[i]) for i in range(self.count)]
        for i in np.flatnonzero(~self._has_ended).tolist() if self._legality.may_replace else ():
            actions[i] = actions[i] if i in own else self._legality.nearest(actions[i], *self._given[i])
        self._running.actions = np.array(actions)
        decoded = codec.decode_batch(self._running.actions)
        return codec.batched([own.get(i, action) for i, action in enumerate(decoded)] if own else decoded)

    def _with_last_observations(self, observations: Any, info: Any, infos: Mapping[int, Mapping[str, Any]]) -> Any:
        """Where an episode has restarted within the step, its last observation is in the info."""
        ended = np.flatnonzero(self._has_ended).tolist()
        last = {i: infos[i][key] for i in ended for key in FINAL_OBSERVATION_KEYS if infos[i].get(key) is not None}
        if last and self._mode is None:  # as every vector environment did before Gymnasium 1.0
            self._mode = AutoresetMode.SAME_STEP
        if not ended or self._mode != AutoresetMode.SAME_STEP:
            return observations
        if len(last) < len(ended):
            raise ValueError("an episode restarted in the step that ended it, without info['final_obs']")
        self._restarted, rows = (observations, info), rows_of(observations, self.description.observation_space)
        encode = self.description.observations.encode
        if not self._keeps_last_observations and any((encode(last[i]) == encode(rows[i])).all() for i in ended):
            require_new_observations(self._env)
            self._keeps_last_observations = True
        return [last.get(i, row) for i, row in enumerate(rows)]

    def _restart(self) -> None:
        """Restarts the episodes that have ended, unless the next step does that."""
        if self._mode == AutoresetMode.DISABLED and self._has_ended.any():
            self._restarted = self._env.reset(options={"reset_mask": self._has_ended.copy()})
            frames = self.description.observations.encode_batch(self._restarted[0])
            is_moved = (frames != self.description.history.newest(self.current.values)).any(1) & ~self._has_ended
            if is_moved.any() and not holds_single_envs(self._env):
                raise ValueError("a reset changed environments that options['reset_mask'] does not name")
        if self._restarted:
            is_first, self._has_ended = self._has_ended, np.zeros(self.count, np.bool_)
            self._show(*self._restarted, is_first=is_first, only_first=True)
            self._restarted = None

    def _use_up_restarts(self) -> None:
        """Without shared memory, an AsyncVectorEnv makes pending restarts even after a reset, undoing its seeds."""
        inner = self._env.unwrapped
        if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory and self._mode == AutoresetMode.NEXT_STEP:
            for _ in range(_MOST_IDLE_STEPS):
                if not self._has_ended.any():
                    return
                self._step({})
            raise ConfigError("This AsyncVectorEnv cannot be seeded between episodes. Give it shared_memory=True.")

    def _show(self, observations: Any, info: Any, is_first: np.ndarray, only_first: bool = False) -> None:
        """With `only_first`, the other environments stay as they are. A partial reset's info has nothing on them."""
        env, masks = self.description, self._masks(observations, info)
        legal = self.current.legal.copy()
        updated = is_first if only_first else np.ones(self.count, np.bool_)
        legal[updated] = True
        has_function = self._cfg.get("is_legal") is not None
        rows = rows_of(observations, env.observation_space) if has_function else [None] * self.count
        is_limited = masks or has_function or self._legality.may_replace
        for i in np.flatnonzero(updated & ~self._has_ended) if is_limited else ():  # a last state's mask may be empty
            self._given[i] = rows[i], masks[i] if masks else None
            legal[i] = self._legality.legal(*self._given[i])
            if is_first[i] and not env.mask_kind:
                self.description = env._replace(mask_kind=self._legality.kind_of(self._given[i][1]))
        frames = self._running.add(env.observations.encode_batch(observations), is_first, only_first)
        if self._cfg.get("surveys") and not len(self.current.values):
            faint = env.observations.faint_images(rows_of(observations, env.observation_space)[0])
            self.description = self.description._replace(faint_images=faint)
        self._pasts = self._pasts if len(self.current.values) else blank_pasts(frames)
        self.current, self._lengths[is_first], self._pasts[is_first] = (
            Observations(frames, legal, None, self._pasts),
            0,
            0,
        )
        if self.options.raw and updated[0]:
            self.raw = copy.deepcopy((rows_of(observations, env.observation_space)[0], masks[0] if masks else None))
        if self.options.films and updated[0]:
            self.frame = render_frame(lambda: self._env.render()[0])

    def _masks(self, observations: Any, info: Any) -> list[Any]:
        """Each environment's mask, found as for a single one. Empty if there are none."""
        space, count = self.description.observation_space, self.count
        in_observations = any(key in getattr(space, "spaces", ()) for key in MASK_KEYS) or (
            isinstance(observations, Mapping) and any(key in observations for key in MASK_KEYS)
        )
        in_info = not isinstance(info, Mapping) or any(key in info for key in MASK_KEYS)
        if not (in_info or in_observations or self._mask_method):
            return []
        rows = rows_of(observations, space) if in_observations else [None] * count
        masks = [find_mask(row, info_of(info, i, count, MASK_KEYS)) for i, row in enumerate(rows)]
        if self._mask_method and any(mask is None for mask in masks):
            called = self._mask_method()
            masks = [called[i] if mask is None else mask for i, mask in enumerate(masks)]
        return masks

    @contextlib.contextmanager
    def _watched(self, when: str) -> Iterator[None]:
        try:
            yield
        except LzeroError:
            raise
        except Exception as error:
            raise EnvError(
                f"The VectorEnv failed at step {self.steps}, {when}: {type(error).__name__}: {error}"
            ) from error


def _require_usable(env: VectorEnv, cfg: Mapping[str, Any]) -> None:
    for key, is_set in (
        ("action_repeat", cfg["action_repeat"] > 1),
        ("collect_max_episode_steps", cfg["collect_max_episode_steps"] and cfg["is_train"]),
    ):
        if is_set:
            raise ConfigError(f"env.{key} needs environments that can be reset one by one. Do that in your VectorEnv.")
    if cfg["from_pixels"]:
        raise ConfigError("env.from_pixels is not for a VectorEnv. Pass a function that makes one environment.")
    if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs and hasattr(env.unwrapped, "recv"):
        raise ConfigError("This VectorEnv returns only some of its environments in each step. Leave batch_size out.")


def _last_info(own: Mapping[str, Any]) -> dict[str, Any]:
    """The entries beside `final_info` are the next episode's, except for RecordEpisodeStatistics' `episode`."""
    if own.get("final_info") is not None:
        return {key: own[key] for key in own.keys() & {"episode"}} | dict(own["final_info"])
    return {key: value for key, value in own.items() if key not in FINAL_OBSERVATION_KEYS}
