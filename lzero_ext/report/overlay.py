"""Draws the search's plan beside a frame of the game."""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lzero_ext.search import Plan

_WIDTH, _HEIGHT, _MARGIN = 360, 400, 16
_MOST_ROWS, _ROW_HEIGHT, _BAR_LEFT, _BAR_WIDTH = 6, 29, 128, 150
_HISTORY = 300  # steps of the value's curve
_BACKGROUND, _INK, _FAINT, _MARKED = "#14181f", "#f2f4f8", "#9aa4b2", "#2a3342"
_PRIOR, _VISITS = "#f0a030", "#4da3ff"


class Overlay:
    """For one episode."""

    def __init__(self, action_names: Sequence[str]) -> None:
        self._names = action_names
        self._values = collections.deque[float](maxlen=_HISTORY)

    def beside(self, frame: np.ndarray, plan: Plan, rewards: Sequence[float]) -> np.ndarray:
        """A small frame is enlarged by a whole factor."""
        zoom = max(1, round(_HEIGHT / max(frame.shape[0], frame.shape[1] / 2)))
        game = Image.fromarray(frame.repeat(zoom, 0).repeat(zoom, 1))
        picture = Image.new("RGB", (game.width + _WIDTH, max(game.height, _HEIGHT)), _BACKGROUND)
        picture.paste(game, (0, (picture.height - game.height) // 2))
        picture.paste(self._panel(plan, rewards), (game.width, 0))
        return np.asarray(picture)

    def _panel(self, plan: Plan, rewards: Sequence[float]) -> Image.Image:
        panel = Image.new("RGB", (_WIDTH, _HEIGHT), _BACKGROUND)
        pen, right = ImageDraw.Draw(panel), _WIDTH - _MARGIN
        _write(pen, _MARGIN, 24, f"Step {len(rewards)}", size=18)
        _write(pen, right, 24, f"Score {math.fsum(rewards):.5g}", size=18, anchor="rm")
        for x, label, colour in ((_MARGIN, "action", _FAINT), (_BAR_LEFT, "prior", _PRIOR), (175, "visits", _VISITS)):
            _write(pen, x, 56, label, colour)
        _write(pen, right, 56, "Q", _FAINT, anchor="rm")
        self._draw_actions(pen, plan, top=70)
        _write(pen, _MARGIN, 260, "best line", _FAINT)
        _write(pen, _MARGIN, 280, _fitted(" > ".join(map(self._name, plan.best_line)), right - _MARGIN))
        _write(pen, _MARGIN, 310, "value", _FAINT)
        _write(pen, right, 310, f"{plan.value:.4g}", anchor="rm")
        self._draw_values(pen, plan.value, top=326, bottom=_HEIGHT - _MARGIN)
        return panel

    def _draw_actions(self, pen: ImageDraw.ImageDraw, plan: Plan, top: int) -> None:
        """The most visited ones, in their own order, so that rows do not jump about."""
        ranked = sorted(range(len(plan.actions)), key=lambda a: (a != plan.choice, -plan.visits[a], -plan.priors[a]))
        for row, a in enumerate(sorted(ranked[:_MOST_ROWS])):
            y = top + row * _ROW_HEIGHT
            if a == plan.choice:
                pen.rounded_rectangle((_MARGIN - 8, y, _WIDTH - _MARGIN + 8, y + _ROW_HEIGHT - 2), 5, _MARKED)
            _write(pen, _MARGIN, y + 13, _fitted(self._name(plan.actions[a]), _BAR_LEFT - _MARGIN - 6))
            for at, share, colour in ((5, plan.priors[a], _PRIOR), (15, plan.visits[a] / plan.visits.sum(), _VISITS)):
                pen.rectangle((_BAR_LEFT, y + at, _BAR_LEFT + round(share * _BAR_WIDTH), y + at + 7), colour)
            q = plan.q_values[a]
            _write(pen, _WIDTH - _MARGIN, y + 13, "-" if np.isnan(q) else f"{q:.4g}", anchor="rm")

    def _draw_values(self, pen: ImageDraw.ImageDraw, value: float, top: int, bottom: int) -> None:
        self._values.append(value)
        low, high, step = min(0, *self._values), max(0, *self._values), (_WIDTH - 2 * _MARGIN) / _HISTORY
        zero, *heights = (bottom - (bottom - top) * (v - low) / (high - low or 1) for v in (0, *self._values))
        pen.line((_MARGIN, zero, _WIDTH - _MARGIN, zero), _MARKED)
        pen.line([(_MARGIN + i * step, y) for i, y in enumerate(heights)], _VISITS, 2)

    def _name(self, action: Any) -> str:
        if isinstance(action, int):
            return str(self._names[action] if 0 <= action < len(self._names) else action).lower()
        if isinstance(action, dict | tuple):
            parts = action.values() if isinstance(action, dict) else action
            return " ".join(self._name([part] if isinstance(part, int) else part) for part in parts)
        return " ".join(
            f"{number:.2f}" if isinstance(number, float) else str(number) for number in np.ravel(action).tolist()
        )


@functools.cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


def _write(
    pen: ImageDraw.ImageDraw, x: int, y: int, text: str, colour: str = _INK, size: int = 15, anchor: str = "lm"
) -> None:
    pen.text((x, y), text, colour, _font(size), anchor)


def _fitted(text: str, width: int) -> str:
    length = _font(15).getlength(text)
    return text if length <= width else text[: max(int(len(text) * width / length) - 3, 1)] + "..."
