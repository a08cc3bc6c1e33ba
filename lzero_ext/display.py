"""How results show in a notebook."""

import base64
import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_LARGEST_VIDEO = 20 * 2**20


def html_table(rows: Iterable[Sequence[Any]], head: Sequence[str] = ()) -> str:
    lines = ["".join(f"<th>{html.escape(name)}</th>" for name in head)] * bool(head)
    lines += ["".join(f"<td>{html.escape(_as_text(cell))}</td>" for cell in row) for row in rows]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def video_data(path: Path) -> str:
    """For a `src`. Empty if the file is gone or too large."""
    is_usable = path.is_file() and path.stat().st_size <= _LARGEST_VIDEO
    return f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}" if is_usable else ""


def html_video(path: Path) -> str:
    data = video_data(path)
    return f'<video controls muted loop src="{data}"></video>' if data else f"<p>{html.escape(str(path))}</p>"


def _as_text(value: Any) -> str:
    return f"{value:,.5g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)
