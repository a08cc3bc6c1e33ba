"""How the speed benchmarks print their figures."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median


def processor() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = fields.get("model name", platform.machine())
    return f"{name} (family {fields.get('cpu family')}, model {fields.get('model')})"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Sequence[float], unit: str = "", factor: float = 1) -> str:
    low, middle, high = (number(pick(values) * factor) for pick in (min, median, max))
    return f"{middle}{unit}" + (f" ({low}–{high})" if low != high else "")


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"\n### {title}\n", markdown(header, rows), sep="\n", flush=True)
