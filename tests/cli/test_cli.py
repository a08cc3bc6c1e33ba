import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import torch
from helpers import frames_of

from lzero_ext.cli import main

QUICK = ["--set", "policy.random_collect_steps=100", "--set", "env.n_evaluator_episode=2"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_train_evaluate_and_deploy(capsys):
    Path("my.yaml").write_text("policy: {search: puct, model: {latent_state_dim: 32}}\nmax_env_step: 200")
    assert main(["train", "CartPole-v1", "--out", "run", "--config", "my.yaml", "--seed", "4", "--video", *QUICK]) == 0
    printed = capsys.readouterr().out
    assert "200 steps took" in printed
    assert main(["deploy", "run/ckpt/ckpt_best.pth.tar", "--seed", "0", "1", "--join"]) == 0
    assert len(frames_of("run/videos/seed_0.mp4")) == 1 + int(re.search(r"Score (\d+)", printed)[1])
    assert len(frames_of("run/videos/deploy.mp4")) > len(frames_of("run/videos/seed_1.mp4"))
    assert main(["evaluate", "run", "--episodes", "3", "--set", "env.eval_max_episode_steps=4"]) == 0
    assert "No score\n3 of 3 episodes were cut after 4 steps" in capsys.readouterr().out
    assert {path.name for path in Path().iterdir()} == {"my.yaml", "run"}


def test_a_checkpoint_cannot_name_a_module_to_import(capsys, monkeypatch):
    main(["train", "CartPole-v1", "--out", "run", "--steps", "4"])
    state = torch.load("run/ckpt/ckpt_best.pth.tar", weights_only=True)
    state["settings"]["env"] |= {"env_id": "planted:CartPole-v1"}
    torch.save(state, "other.pt")
    Path("planted.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(".")
    assert main(["evaluate", "other.pt"]) == 2
    assert "would import a module" in capsys.readouterr().err
    assert main(["evaluate", "other.pt", "--env", "CartPole-v1"]) == 0
    state["settings"]["env"] |= {"env_id": "CartPole-v1", "import_names": ["planted"]}
    torch.save(state, "other.pt")
    with pytest.warns(UserWarning, match="no effect: env.import_names"):
        assert main(["evaluate", "other.pt"]) == 0
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "CartPole-v1", "--set", "policy.simulations=3"], "nearest is policy.num_simulations"),
        (["train", "CartPole-v1", "--config", "absent.yaml"], "absent.yaml"),
        (["train", "Nothing-v0", "--video"], "cannot make the environment"),
        (["train"], "Name an environment"),
        (["evaluate", "absent"], "no checkpoint at absent"),
        (["presets", "absent"], "no preset"),
    ],
)
def test_errors_are_one_message_and_write_nothing(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_presets(capsys):
    main(["presets"])
    assert {"continuous", "atari", "dmc", "paper"} <= set(capsys.readouterr().out.split())
    main(["presets", "paper"])
    assert "search: puct" in capsys.readouterr().out


def test_help_imports_neither_torch_nor_di_engine():
    code = "import sys, lzero_ext.cli\ntry: lzero_ext.cli.main(['--help'])\nfinally: print(set(sys.modules))"
    printed = python(code).stdout
    assert "'argparse'" in printed
    assert not re.search("'(torch|ding|numba)'", printed)


@pytest.mark.slow
def test_imports_are_quiet_and_a_missing_extra_gives_its_install_line():
    done = python(
        "import sys, logging; sys.modules['Box2D'] = None\n"
        "from lzero_ext import EfficientZeroAgent\n"
        "try: EfficientZeroAgent('LunarLander-v3')\n"
        "except ValueError as error: print(error, logging.root.handlers)"
    )
    assert done.stdout == "LunarLander-v3 needs the box2d extra. Install it with: pip install 'gymnasium[box2d]' []\n"
    assert done.stderr == ""


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "lzero_ext", "train", "CartPole-v1", "--steps", "200", *QUICK]
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    shown = os.read(ours, 65536).decode()
    assert re.search(r"\r100%\|.*200/200 steps, score .* steps/s, 00:00 left", shown)


def test_a_module_that_the_user_names_is_found_in_the_current_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("beside_me.py").write_text("")
    assert main(["train", "beside_me:CartPole-v1", "--steps", "4"]) == 0


def test_the_list_of_presets_has_whole_descriptions(capsys):
    assert main(["presets"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert {line[-1] for line in lines} == {"."}
