"""Decides when the random warm-up is over, and lets the user rework its data."""

from collections.abc import Callable, Mapping
from typing import Any

from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.replay import Transitions
from lzero_ext.replay.buffer import Buffer
from lzero_ext.replay.records import as_record
from lzero_ext.resumable import Resumable

WarmUpHook = Callable[[Transitions], Transitions]


class WarmUp(Resumable):
    saved = ("is_over",)

    def __init__(self, settings: PolicySettings, hook: WarmUpHook | None) -> None:
        self._by_episodes = settings.random_collect_episode_num is not None
        self._length = settings.random_collect_episode_num if self._by_episodes else settings.random_collect_steps
        self._hook, self._held = hook, list[Transitions]()
        self.is_over = not self._length
        if hook and self.is_over:
            raise ConfigError(
                "warmup_hook would never run, since the warm-up's length is 0. Set one, or drop the hook."
            )

    def describe(self) -> str:
        unit, key = ("episodes", "episode_num") if self._by_episodes else ("steps", "steps")
        return f"Learning starts after {self._length:,} random {unit} (policy.random_collect_{key}) and a full batch."

    def take(self, new: Transitions, steps: int, episodes: int, replay: Buffer) -> Transitions | None:
        """What can be pushed now. A hook gets all the data at once, so until then it is held back."""
        self.is_over = (episodes if self._by_episodes else steps) >= (self._length or 0)
        if self._hook is None:
            return new
        self._held.append(new)
        if not self.is_over:
            return None
        held, self._held = Transitions.join(self._held), []
        try:
            return replay.checked(self._hook(held))
        except ConfigError as error:
            raise ConfigError(f"warmup_hook must return Transitions like the ones that it was given. {error}") from None

    def state(self) -> dict[str, Any]:
        return super().state() | {"held": Transitions.join(self._held)._asdict() if self._held else None}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._held = [as_record(state["held"])] if state["held"] else []
