"""Starts each side in a process of its own, on one core with one thread, and builds the peers' environments."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sides.serving import ANSWER

HERE = Path(__file__).resolve().parent
OURS = Path(sys.executable)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# LightZero pins gymnasium 0.28, so it can share an environment with neither of the others.
_FOR_LIGHTZERO = ["DI-engine==0.5.3", "numba", "wandb>=0.18", "opencv-python-headless<4.12"]
PEERS = {
    "lightzero": ["LightZero==0.2.0", *_FOR_LIGHTZERO],
    "lightzero-0.0.5": ["LightZero==0.0.5", "gymnasium[atari]==0.28.0", *_FOR_LIGHTZERO],  # for the tests' fixtures
    "sb3": ["stable-baselines3==2.9.2", f"gymnasium[box2d]=={version('gymnasium')}"],
    "rltools": ["rltools[mkl]==2.2.1", f"gymnasium[mujoco]=={version('gymnasium')}"],
    "sbx": ["sbx-rl==0.28.0", f"gymnasium[mujoco]=={version('gymnasium')}"],
}


def peer_python(name: str) -> Path:
    """Built on first use, with our versions of torch and NumPy, and with compiled bytecode."""
    folder = HERE / ".peers" / name
    python, record = folder / "bin" / "python", folder / "requirements.txt"
    shared = ("numpy",) if name == "rltools" else ("torch", "numpy")
    requirements = "\n".join([*PEERS[name], *(f"{p}=={version(p).split('+')[0]}" for p in shared)])
    if not record.exists() or record.read_text() != requirements:
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        uv = shutil.which("uv")
        install = (
            [uv, "pip", "install", "--compile-bytecode", "--python", python] if uv else [python, "-m", "pip", "install"]
        )
        subprocess.run([*install, "--quiet", *requirements.split()], check=True)
        record.write_text(requirements)
    return python


class Side:
    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process, self._log = process, log

    def ask(self, job: str) -> Any:
        print(job, file=self._process.stdin, flush=True)
        return self.answer()

    def answer(self) -> Any:
        for line in self._process.stdout or ():
            if line.startswith(ANSWER):
                return json.loads(line.removeprefix(ANSWER))
        raise RuntimeError(f"{self._process.args!r} gave no answer:\n{self._log.read_text()[-3000:]}")


@contextlib.contextmanager
def side(
    python: Path, script: str, *arguments: object, pinned: bool = True, variables: Mapping[str, str] | None = None
) -> Iterator[Side]:
    """In a scratch folder, with no GPU. Unless `pinned`, it picks its own cores and threads."""
    environment = {**os.environ, **(ONE_THREAD if pinned else {}), **(variables or {}), "CUDA_VISIBLE_DEVICES": ""}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    pin = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))] if pinned else []
    command = [*pin, str(python), str(HERE / "sides" / script), *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "errors")).open("w") as errors:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
        with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
            try:
                yield Side(process, log)
            except BaseException:
                process.kill()
                raise
            process.communicate()


def run_once(python: Path, script: str, *arguments: object, **options: Any) -> Any:
    with side(python, script, *arguments, **options) as running:
        return running.answer()
