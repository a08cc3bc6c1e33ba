"""What each command does. Heavy imports wait until one needs them, so that `--help` is quick."""

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lzero_ext.errors import ConfigError

if TYPE_CHECKING:
    from lzero_ext.agent import EfficientZeroAgent, TrainingReturn
    from lzero_ext.experiments.scores import SeedsReturn
    from lzero_ext.experiments.sweeps import SweepReturn


def train(arguments: argparse.Namespace) -> None:
    from lzero_ext.config.nested import unflatten
    from lzero_ext.config.resolve import flat_config, resolve_settings

    values = flat_config(arguments.config, _changes(arguments))
    cfg = unflatten(values | ({"preset": arguments.preset} if arguments.preset else {}))
    # Before the slow imports, so that a slip is named at once.
    settings = resolve_settings(cfg, {"env.env_id": arguments.env_id, "seed": arguments.seed}, report_idle=False)
    if settings.env.env_id is None:
        order = " It goes before --ray, which would take it for an address." * (arguments.ray not in (None, "local"))
        raise ConfigError(f"Name an environment, as in `lzero-ext train CartPole-v1`.{order}")
    if arguments.seeds:
        return _train_seeds(arguments, cfg)
    _refuse(arguments, ("jobs",), "is for several runs. Add --seeds, or remove it.")

    from lzero_ext.agent import EfficientZeroAgent
    from lzero_ext.report.recording import check_filmable

    if arguments.video:
        check_filmable(settings)
    start = {"policy_state_dict": arguments.weights, "replay": arguments.replay}
    agent = EfficientZeroAgent(arguments.env_id, arguments.seed, arguments.out, cfg=cfg, **start)
    _print_training(agent, agent.train(arguments.steps or agent.cfg.max_env_step), arguments.video)


def sweep(arguments: argparse.Namespace) -> None:
    from lzero_ext.config.nested import unflatten
    from lzero_ext.config.resolve import flat_config
    from lzero_ext.experiments import sweeps

    cfg, options = (
        unflatten(flat_config(arguments.config, _changes(arguments))),
        {"space": arguments.space, "jobs": arguments.jobs},
    )
    _print_sweep(sweeps.sweep(arguments.env_id, arguments.trials, arguments.steps, arguments.out, cfg, **options))


def _print_sweep(result: "SweepReturn") -> None:
    print(f"Of {result.trials} trials, {result.pruned} were pruned and {result.failed} failed.")
    if result.rejected:
        print(f"The best trial, {result.rejected}, did worse on fresh seeds than the starting settings.")
    print(f"The winner: {result.values or 'the starting settings'}. On fresh seeds it scores {result.winner.mean}")
    if result.values:
        print(
            f"The starting settings score {result.baseline.mean}" if result.baseline else "The starting settings fail"
        )
    if note := result.winner.cut_note:
        print(note)
    print(f"Its config is {result.config}")


def resume(arguments: argparse.Namespace) -> None:
    from lzero_ext.agent import EfficientZeroAgent
    from lzero_ext.experiments.repeats import resume_seeds
    from lzero_ext.run.folder import RunFolder

    if (is_sweep := RunFolder(arguments.folder).sweep_plan.exists()) or RunFolder(arguments.folder).seeds_plan.exists():
        _refuse(arguments, ("steps", "set", "video", "without"), "is for one run. Give a seed's folder, or remove it.")
        options = {"env_id": arguments.env, "jobs": arguments.jobs, "ray_address": arguments.ray}
        if is_sweep:
            from lzero_ext.experiments.sweeps import resume_sweep

            return _print_sweep(resume_sweep(arguments.folder, **options))
        return _print_seeds(resume_seeds(arguments.folder, **options))
    _refuse(arguments, ("jobs",), "is for the folder of several seeds. Remove it.")
    agent = EfficientZeroAgent.resume(
        arguments.folder, cfg=_changes(arguments), env_id=arguments.env, without=arguments.without
    )
    steps = arguments.steps or agent.steps_left
    outlook = f"with {steps:,} to go" if steps else "where its budget is spent. --steps N would train on"
    print(f"Resuming at step {agent.env_steps:,}, {outlook}.", file=sys.stderr)
    _print_training(agent, agent.train(steps) if arguments.steps else agent.finish(), arguments.video)


def _changes(arguments: argparse.Namespace) -> dict[str, Any]:
    from lzero_ext.config.files import parse_overrides

    return parse_overrides(arguments.set) | ({"ray.address": arguments.ray} if arguments.ray else {})


def _refuse(arguments: argparse.Namespace, flags: Sequence[str], reason: str) -> None:
    for flag in flags:
        if getattr(arguments, flag):
            raise ConfigError(f"--{flag} {reason}")


def _print_training(agent: "EfficientZeroAgent", result: "TrainingReturn", video: bool) -> None:
    best = ""
    if result.best_step is not None:
        best = f"Best score {result.best_reward:.6g} ± {result.best_reward_std:.3g} at step {result.best_step:,}. "
    print(f"{best}{result.train_steps:,} steps took {result.duration:.1f} s. The run is in {agent.exp_name}")
    if video:
        print(agent.best.deploy(enable_save_replay=True))


def _train_seeds(arguments: argparse.Namespace, cfg: dict[str, Any]) -> None:
    _refuse(arguments, ("video",), "films one run. With --seeds, use `lzero-ext deploy` on a seed's folder afterwards.")
    _refuse(arguments, ("weights", "replay"), "is for one run. Use --seed in place of --seeds.")

    from lzero_ext.experiments.repeats import train_seeds

    result = train_seeds(arguments.env_id, arguments.seeds, arguments.steps, arguments.out, cfg, jobs=arguments.jobs)
    _print_seeds(result)


def _print_seeds(result: "SeedsReturn") -> None:
    print(f"Final agents, {result.episodes} episodes each: {', '.join(f'{run.score:.5g}' for run in result.runs)}")
    if result.cut_note:
        print(result.cut_note)
    print(f"Mean {result.mean}\nInterquartile mean {result.interquartile_mean}\nThe runs are in {result.exp_name}")


def evaluate(arguments: argparse.Namespace) -> None:
    with loaded_agent(arguments) as agent:
        print(agent.batch_evaluate(arguments.episodes))


def deploy(arguments: argparse.Namespace) -> None:
    source = Path(arguments.source).expanduser()
    run = source if (source / "ckpt").is_dir() else source.parent.parent if source.parent.name == "ckpt" else Path()
    with loaded_agent(arguments) as agent:
        folder = arguments.out or run / "videos"
        print(agent.deploy(True, arguments.join, folder, arguments.seed, overlay=arguments.overlay))


def save(arguments: argparse.Namespace) -> None:
    with loaded_agent(arguments) as agent:
        print(agent.save_pretrained(arguments.out, seeds=range(arguments.episodes)))
    print(f"The agent is in {arguments.out}")


def push(arguments: argparse.Namespace) -> None:
    with loaded_agent(arguments) as agent:
        print(agent.push_to_hub(arguments.repo_id, private=arguments.private or None, seeds=range(arguments.episodes)))


def export(arguments: argparse.Namespace) -> None:
    with loaded_agent(arguments) as agent:
        if arguments.out.lower().endswith(".onnx"):
            agent.export_onnx(arguments.out, **{"seeds": None} if arguments.no_compare else {})
            return print(f"The file is {arguments.out}")
        agent.export(arguments.out)
    print(f"LightZero's pytorch_model.bin and policy_config.py are in {arguments.out}")


def report(arguments: argparse.Namespace) -> None:
    from lzero_ext.report.page import write_report

    print(f"Report: {write_report(arguments.runs, arguments.out)}")


def presets(arguments: argparse.Namespace) -> None:
    from lzero_ext.config.presets import RECIPES, preset_description, preset_names, preset_text

    if arguments.name:
        print(preset_text(arguments.name), end="")
        return
    automatic = [name for name in preset_names() if name not in RECIPES]
    for title, names in (("Chosen from the environment", automatic), ("Recipes, for --preset", RECIPES)):
        print(f"{title}:")
        for name in names:
            print(f"  {name:19}{preset_description(name)}")


@contextlib.contextmanager
def loaded_agent(arguments: argparse.Namespace) -> Iterator["EfficientZeroAgent"]:
    from lzero_ext.agent import EfficientZeroAgent
    from lzero_ext.config.files import parse_overrides

    options = {"revision": arguments.revision, "env_id": arguments.env, "cfg": parse_overrides(arguments.set)}
    with contextlib.closing(EfficientZeroAgent.from_pretrained(arguments.source, **options)) as agent:
        yield agent
