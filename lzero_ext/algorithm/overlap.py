"""Evaluates while the learner's kernels run on other threads.

The episodes are played on the caller's thread, since environments need not be safe on another. They are played by a
stand-in, so the scores are those that waiting for them would have given.
"""

from collections.abc import Callable, Mapping
from typing import Any

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.evaluator import Evaluator, Playing
from lzero_ext.algorithm.results import Episode
from lzero_ext.fast.program import meanwhile


class OverlappedEvaluator:
    """A `RemoteEvaluator`."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._stand_in: EfficientZero | None = None
        self._playing: Playing | None = None
        self._outcome: list[Episode] | Exception = []

    def start(self, seeds: list[int], checkpoint: Mapping[str, Any]) -> None:
        self._stand_in = policy = self._stand_in or self._evaluator.policy.stand_in()
        policy.act_with(
            checkpoint["model"], checkpoint["reward_scale"]["value"], checkpoint["closeness"], checkpoint["rules"]
        )
        self._isolation = self._evaluator.isolation(seeds)
        self._playing = self._evaluator.playing(seeds, policy, monitors=True)

    def is_done(self) -> bool:
        return self._playing is None

    def finish(self, while_waiting: Callable[[], None]) -> list[Episode]:
        def is_wanted() -> bool:
            while_waiting()
            return True

        self._go_on(is_wanted)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def during(self, learn: Callable[[], None]) -> None:
        with meanwhile(None if self.is_done() else self._go_on):
            learn()

    def close(self) -> None:
        """The next `train` call gets a new stand-in, since the model may have been changed by then."""
        self._stand_in = self._playing = None

    def _go_on(self, is_wanted: Callable[[], bool]) -> None:
        if not self._playing:
            return
        try:
            with self._isolation.active():
                while is_wanted():
                    next(self._playing)
        except StopIteration as end:
            self._outcome, self._playing = end.value, None
        except Exception as error:  # it waits for `finish`, so that the update is not cut short
            self._outcome, self._playing = error, None
