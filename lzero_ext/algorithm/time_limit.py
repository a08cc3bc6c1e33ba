"""Notices an observation that shows the time, so that the time limit is part of the task (arXiv 1712.00378).

A value target usually goes on past a truncation. But no step is ever taken from an observation that says that time is
up, so its value is never trained, and the agent would work for rewards that come after the end.
"""

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.messages import logger
from lzero_ext.model.image_inputs import frame_size
from lzero_ext.model.memory import memory_size
from lzero_ext.replay import Transitions
from lzero_ext.resumable import Resumable

_TIMES_SEEN = 3  # one record at the end of an episode is chance, but the same one again and again is a clock
_ROWS_AT_ONCE = 16_384  # of long logs


class TimeLimit(Resumable):
    """A clock is an input whose highest or lowest value comes only at truncations."""

    saved = ("_ongoing", "_final", "_counts")

    def __init__(self, settings: PolicySettings) -> None:
        model = settings.model
        self._is_on, size = settings.detect_time_limit, 0 if model.images else model.frame_stack_num * frame_size(model)
        # The memory fades with time, and would pass for a clock.
        self._is_shown = self._is_on & (np.arange(size) % frame_size(model) < frame_size(model) - memory_size(model))
        # Each [2, size]: the highest of each input and of its negative, while episodes go on and at truncations.
        self._ongoing, self._final = np.full((2, 2, size), -np.inf, np.float32)
        self._counts = np.zeros((2, size), np.int64)  # of the truncations that had the final value

    def note(self, new: Transitions) -> None:
        if not (self._is_on and self._counts.size):
            return
        goes_on = ~(new.terminated | new.truncated)
        for start in range(0, len(goes_on), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            seen = np.concatenate([new.observation[rows], new.next_observation[rows][goes_on[rows]]])
            inputs = np.ascontiguousarray(seen.T, np.float32)  # NumPy reduces a few long rows ten times as fast
            self._ongoing = np.maximum(self._ongoing, [inputs.max(1), -inputs.min(1)])
        if new.truncated.any():
            ends, had_clock = new.next_observation[new.truncated].astype(np.float32), bool(self.clocks())
            signed = np.stack([ends, -ends], 1)
            final = np.maximum(self._final, signed.max(0))
            self._counts, self._final = self._counts * (final == self._final) + (signed == final).sum(0), final
            if not had_clock and (clocks := self.clocks()):
                logger.info(
                    f"Input {clocks[0][0]} of the observation shows when the time is up, so rewards past the time "
                    "limit do not count. policy.detect_time_limit: false counts them."
                )

    def clocks(self) -> list[tuple[int, float]]:
        """Each one's input, and the value that it shows when the time is up."""
        signs, inputs = ((self._counts >= _TIMES_SEEN) & (self._final > self._ongoing) & self._is_shown).nonzero()
        return list(zip(inputs.tolist(), (self._final[signs, inputs] * (1 - 2 * signs)).tolist(), strict=True))
