"""The agent's methods that act and evaluate."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium

from lzero_ext.agent.assembly import Assembly
from lzero_ext.agent.judging import Comparison, Controller, as_controller, compare_scores, name_of_code, play_each
from lzero_ext.agent.opponents import as_opponent
from lzero_ext.agent.player import Player
from lzero_ext.agent.user_code import as_env_function
from lzero_ext.algorithm.evaluator import Evaluator
from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.config.arguments import seed_list, whole_number
from lzero_ext.envs.adapter import adapter_config
from lzero_ext.envs.batches import is_batch
from lzero_ext.envs.making import EnvFunction, make_configured_env
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger
from lzero_ext.report.recording import film_episodes
from lzero_ext.search import Forecast, Plan


class Playing(Assembly):
    def deploy(
        self,
        enable_save_replay: bool = False,
        concatenate_all_replay: bool = False,
        replay_save_path: str | os.PathLike[str] | None = None,
        seed: int | Iterable[int] | None = None,
        debug: bool = False,
        *,
        overlay: bool = False,
    ) -> EvalReturn:
        """Play one episode for each seed (default 0).

        `enable_save_replay` films each as `seed_N.mp4`, in `replay_save_path` or the run's `videos` folder, and
        `concatenate_all_replay` adds `deploy.mp4` with all of them. `overlay` draws the search beside the game,
        and so films too. `debug` logs each episode's result.
        """
        seeds, films = seed_list(0 if seed is None else seed), enable_save_replay or overlay
        if not films and (concatenate_all_replay or replay_save_path is not None):
            logger.warning("No video is saved, because enable_save_replay is off.")
        folder = None
        if films:
            folder = self._claim_folder().videos if replay_save_path is None else Path(replay_save_path).expanduser()
        result = self._evaluate(seeds, folder, concatenate_all_replay, overlay)
        if debug:
            for value, score, length in zip(seeds, result.scores, result.lengths, strict=True):
                outcome = "cut after" if math.isnan(score) else f"score {score:.6g} in"
                logger.info(f"Seed {value}: {outcome} {length} steps.")
        return result

    def batch_evaluate(
        self,
        n_evaluator_episode: int | None = None,
        *,
        seeds: Iterable[int] | None = None,
        env: EnvFunction | str | None = None,
        opponent: Any = None,
    ) -> EvalReturn:
        """Play episodes that training has neither learnt from nor chosen the best weights by, or else those of `seeds`.

        `env` is another environment to play them in, and `opponent` another for a game.
        """
        if seeds is not None and n_evaluator_episode is not None:
            raise ConfigError("Give either a number of episodes or their seeds.")
        count = self._settings.env.n_evaluator_episode if n_evaluator_episode is None else n_evaluator_episode
        fresh = self._evaluator.seeds(whole_number("n_evaluator_episode", count, least=1))
        return self._evaluate(fresh if seeds is None else seed_list(seeds), env=env, opponent=opponent)

    def compare(
        self, baseline: Callable[..., Any], seeds: int | Iterable[int] = 50, *, env: EnvFunction | str | None = None
    ) -> Comparison:
        """Play the agent and `baseline` on the same seeds, or on so many, and estimate the difference in score.

        `baseline` is another agent, or any function from an observation to an action. It gets the mask if it has a
        parameter `action_mask`. An action that is masked or outside the space is refused.
        """
        theirs = baseline._as_controller() if isinstance(baseline, Playing) else as_controller(baseline)
        name = f"The baseline {name_of_code(baseline)}"
        return self._compare(self._as_controller(), theirs, self._seeds_to_compare(seeds), env, name)

    def act(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        new_episode: Any = False,
        player: int | None = None,
        env: Any = None,
        last_action: Any = None,
    ) -> Any:
        """The search's best action, in the environment's own space. A batch of observations gets an array of them.

        With memory or frame stacking, the agent remembers earlier calls until `new_episode` is set, which for a batch
        may be done row by row. `last_action` is what was really done after the previous call, if not what that
        returned. `player` is the mover's seat, for a game whose observation does not show it.
        `env` is the live environment, or a list of them, for an agent with `policy.plan_with: environment`.
        """
        if player is None and is_batch(observation, self._description.observation_space):
            return self._player.act_on_batch(
                self._player.see_batch(observation, action_mask, new_episode, env, last_action)
            )
        return self._player.act(self._player.see(observation, action_mask, new_episode, player, env, last_action))

    def plan(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        new_episode: bool = False,
        player: int | None = None,
        env: Any = None,
        last_action: Any = None,
    ) -> Plan:
        """In place of `act`: its action, with what the search found on the way."""
        return self._player.plan(self._player.see(observation, action_mask, new_episode, player, env, last_action))

    def imagine(
        self,
        observation: Any,
        actions: Iterable[Any],
        *,
        new_episode: bool = False,
        player: int | None = None,
        env: Any = None,
    ) -> Forecast:
        """What the model expects if these actions are taken in turn: the rewards and values, with their spreads.

        It changes nothing, so it may come before or after `act`, and any number of times. With the live `env`, an agent
        that plans there tries the actions in copies of it.
        """
        return self._player.imagine(observation, actions, new_episode, player, env)

    def make_env(self, render: bool = False) -> gymnasium.Env:
        """An environment as evaluation plays it, with action repeat and Atari's preprocessing, for use with `act`."""
        if self._envs.is_single:
            self.close()
        return make_configured_env(adapter_config(self._settings), self._code.eval_env or self._code.env, render)

    def close(self) -> None:
        """Close the training environments and end any Ray actors, which otherwise stay for the next `train`."""
        self._trainer.loop.close()
        self._envs.close()

    @contextlib.contextmanager
    def _evaluating_in(
        self, env: EnvFunction | str | None, seeds: list[int], opponent: Any = None
    ) -> Iterator[Evaluator]:
        self._refuse_edited_cfg()
        function, evaluator = as_env_function(env), self._evaluator
        if opponent is not None and self._description.players == 1:
            raise ConfigError("opponent= is for games of two players. To play beside a baseline, use compare.")
        if function or opponent is not None:
            envs = self._envs.fresh(function)
            envs.opponent = envs.opponent if opponent is None else as_opponent(opponent)
            evaluator = evaluator.in_other(envs)
        with self._evaluating, evaluator.isolation(seeds).active(), contextlib.closing(evaluator):
            if not function:
                self._trainer.loop.collector.free_only_env()
            self._before_evaluation()
            yield evaluator

    def _evaluate(
        self,
        seeds: list[int],
        video_folder: Path | None = None,
        join: bool = False,
        overlay: bool = False,
        env: EnvFunction | str | None = None,
        opponent: Any = None,
    ) -> EvalReturn:
        with self._evaluating_in(env, seeds, opponent) as evaluator:
            earlier_steps = self.policy.acting_simulator_steps
            if video_folder is None:
                result = evaluator.score(evaluator.play(seeds))
            else:
                decide = (
                    self._player.plan_in_pool if overlay else lambda seen: (self.policy.search(seen).action[0], None)
                )
                result = evaluator.score(*film_episodes(self._envs, decide, seeds, video_folder, join))
            return dataclasses.replace(result, simulator_steps=self.policy.acting_simulator_steps - earlier_steps)

    def _as_controller(self) -> Controller:
        player = Player(self.policy, self._description, needs_masks=False)
        plans = self._settings.policy.uses_simulator
        return lambda observation, mask, is_new, env=None: player.act(
            player.see(observation, mask, is_new, env=env() if plans else None)
        )

    def _seeds_to_compare(self, seeds: int | Iterable[int]) -> list[int]:
        chosen = (
            seed_list(seeds) if isinstance(seeds, Iterable) else self._evaluator.seeds(whole_number("seeds", seeds, 2))
        )
        if len(set(chosen)) < max(len(chosen), 2):
            raise ConfigError("A comparison needs at least two seeds for its confidence interval, and none twice.")
        return chosen

    def _compare(
        self,
        ours: Controller,
        theirs: Controller,
        seeds: list[int],
        env: EnvFunction | str | None = None,
        name: str = "The baseline",
    ) -> Comparison:
        with self._evaluating_in(env, seeds) as evaluator:
            baseline = evaluator.score(play_each(evaluator.source, self._description.legality, theirs, seeds, name))
            agent = evaluator.score(play_each(evaluator.source, self._description.legality, ours, seeds, "The agent"))
        return compare_scores(agent, baseline, seeds)
