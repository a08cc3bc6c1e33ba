"""The `lzero-ext` command. Its arguments and exit codes are here, and its work is in `commands.py`."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Any

from lzero_ext import __version__, garbage
from lzero_ext.cli import commands, logs, play
from lzero_ext.errors import EnvError, LzeroError
from lzero_ext.logs.options import ROLES


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    garbage.owns_process = argv is None
    if any(":" in (getattr(arguments, name, None) or "") for name in ("env_id", "env")):
        sys.path.append(os.getcwd())  # the user named a module, and it is most likely here
    try:
        arguments.run(arguments)
    except LzeroError as error:
        if isinstance(error, EnvError) and error.__cause__:
            raise  # the traceback leads into the user's own code
        print(f"lzero-ext: {error}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    except KeyboardInterrupt:
        print("lzero-ext: interrupted. What has been saved is whole.", file=sys.stderr)
        return 130
    return 0


def _count(text: str) -> int:
    """10000, 10_000 or 1e4"""
    with contextlib.suppress(ValueError):
        if (number := float(text)) >= 1 and number % 1 == 0:
            return int(number)
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lzero-ext", description="Train, evaluate and deploy EfficientZero.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        added = subparsers.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    train = command("train", commands.train, "Train an agent.")
    train.add_argument("env_id", nargs="?", metavar="ENV_ID", help="a Gymnasium id, or module:Id to import yours first")
    train.add_argument("--steps", type=_count, help="environment steps (default: the preset's max_env_step)")
    seeding = train.add_mutually_exclusive_group()
    seeding.add_argument("--seed", type=int, help="(default: 0)")
    seeding.add_argument("--seeds", type=int, nargs="+", help="train each of these, and report them together")
    train.add_argument("--jobs", type=_count, help="with --seeds: runs at a time (default: one for each core)")
    train.add_argument("--out", metavar="DIR", help="the run folder (default: ENV_ID-EfficientZero)")
    train.add_argument("--config", metavar="FILE", help="settings in YAML, JSON or TOML")
    train.add_argument("--preset", metavar="NAME", help="a recipe, such as paper; see `lzero-ext presets`")
    train.add_argument("--weights", metavar="RUN", help="start from a checkpoint, a run's best one, or a saved agent")
    train.add_argument("--replay", metavar="DIR", help="start with the data of a run, or of a saved buffer")

    fit = command("fit", logs.fit, "Learn from logs, with no simulator.")
    fit.add_argument("logs", nargs="+", metavar="LOGS", help="CSV or Parquet files, or a Parquet or Minari folder")
    fit.add_argument("--env", metavar="ENV_ID", help="take the spaces from this environment")
    fit.add_argument("--choices", type=_count, metavar="N", help="without --env: the actions are 0 to N - 1")
    fit.add_argument("--bounds", type=float, nargs=2, metavar=("LOW", "HIGH"), help="or they are numbers in this range")
    fit.add_argument("--check", action="store_true", help="only say what would become of each row and column")
    columns = fit.add_argument_group("columns", "By default, those with the usual names. '' stands for none.")
    for role, meaning in ROLES.items():
        columns.add_argument(f"--{role.replace('_', '-')}", nargs="+", metavar="COLUMN", help=meaning)
    doubts = fit.add_argument_group("doubts", "Where a table can be read in two ways, you are asked for one of these.")
    doubts.add_argument("--decimal", choices=[".", ","], metavar="SIGN", help="a point or a comma")
    doubts.add_argument("--date-format", metavar="FORMAT", help="of the step, such as '%%d/%%m/%%Y %%H:%%M'")
    doubts.add_argument("--gaps", choices=["cut", "join"], help="whether a jump in the step ends the episode")
    doubts.add_argument("--one-run", action="store_true", help="each table is one unbroken run")
    doubts.add_argument("--time-limit", type=_count, metavar="N", help="an episode that ends after N steps was cut off")
    doubts.add_argument("--outliers", choices=["keep"], help="a few rewards are meant to be far beyond all others")
    doubts.add_argument("--repeats", choices=["skip", "keep"], help="whether steps given before are stored again")
    fit.add_argument("--updates", type=_count, help="(default: by the size of the logs)")
    fit.add_argument("--seed", type=int, help="(default: 0)")
    fit.add_argument("--onnx", metavar="FILE", help="also write the agent as an ONNX file")

    sweep = command("sweep", commands.sweep, "Search for better settings.")
    sweep.add_argument("env_id", nargs="?", metavar="ENV_ID", help="as for train")
    sweep.add_argument("--trials", type=_count, default=30, help="(default: 30)")
    sweep.add_argument("--steps", type=_count, help="of each trial (default: the preset's max_env_step)")
    sweep.add_argument("--space", metavar="FILE", help="for each key, a list of values or {low, high, log}")
    sweep.add_argument("--jobs", type=_count, help="trials at a time (default: one for each core)")
    for starting in (fit, sweep):
        starting.add_argument("--out", metavar="DIR", help="the folder to write to")
        starting.add_argument("--config", metavar="FILE", help="settings in YAML, JSON or TOML")

    resume = command("resume", commands.resume, "Go on with a run from its newest save.")
    resume.add_argument("folder", metavar="RUN", help="a run folder, or the folder of several seeds or of a sweep")
    resume.add_argument("--steps", type=_count, help="take this many more (default: the rest of its budget)")
    resume.add_argument("--env", metavar="ENV_ID", help="its id again, if that imports a module")
    resume.add_argument(
        "--without", nargs="+", default=[], choices=("middleware", "before_evaluation"), help="go on without this code"
    )
    resume.add_argument("--jobs", type=_count, help="for several seeds: runs at a time")
    for training in (train, resume):
        training.add_argument("--video", action="store_true", help="film the best agent afterwards")
    for training in (train, resume, sweep):
        training.add_argument(
            "--ray", nargs="?", const="local", metavar="ADDRESS", help="on Ray: a cluster's, or else one started here"
        )

    evaluate = command("evaluate", commands.evaluate, "Score a trained agent on fresh episodes.")
    deploy = command("deploy", commands.deploy, "Film a trained agent.")
    deploy.add_argument("--seed", type=int, nargs="+", default=[0], help="one episode each (default: 0)")
    deploy.add_argument("--out", metavar="DIR", help="where the videos go (default: videos, in the run or here)")
    deploy.add_argument("--join", action="store_true", help="also write all the episodes as deploy.mp4")
    deploy.add_argument("--overlay", action="store_true", help="draw the search beside the game")
    game = command("play", play.play, "Play a two-player agent in the terminal.")
    game.add_argument("--second", action="store_true", help="let the agent begin")
    game.add_argument("--seed", type=int, help="for any dice")
    save = command("save", commands.save, "Save an agent with its card and video, ready to share.")
    push = command("push", commands.push, "Upload an agent to the Hugging Face Hub.")
    push.add_argument("--private", action="store_true", help="make the repository private")
    export = command("export", commands.export, "Write an agent as an ONNX file, or for LightZero to load.")
    save.add_argument("--out", metavar="DIR", required=True)
    export.add_argument("--out", metavar="PATH", required=True, help="a name that ends in .onnx, or LightZero's folder")
    export.add_argument("--no-compare", action="store_true", help="do not play an ONNX file against the full search")
    for scoring in (evaluate, save, push):
        scoring.add_argument("--episodes", type=_count, default=20, help="to score it on (default: 20)")
    for loading in (evaluate, deploy, game, save, push, export):
        loading.add_argument(
            "source", metavar="AGENT", help="a run (its best), a checkpoint, a saved agent or a Hub id"
        )
        loading.add_argument("--revision", help="for a Hub id: a branch, a tag or a commit")
        loading.add_argument("--env", metavar="ENV_ID", help="(default: the one that it was trained on)")
    push.add_argument("repo_id", metavar="REPO_ID", help="where it goes: owner/name")
    for configurable in (train, fit, sweep, resume, evaluate, deploy, game, save, push, export):
        configurable.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting")

    report = command("report", commands.report, "Write one HTML page about one run, or several.")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, or the folder of several seeds")
    report.add_argument("--out", metavar="FILE", help="(default: report.html, in the one run or here)")

    presets = command("presets", commands.presets, "List the presets, or print one.")
    presets.add_argument("name", nargs="?", metavar="NAME")
    return parser
