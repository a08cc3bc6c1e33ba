"""The model card, with the metadata that the Hub shows for reinforcement learning."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.config.settings import PolicySettings, Settings
from lzero_ext.disk.outputs import LIBRARY
from lzero_ext.run.saved_agent import VIDEO

_PAPER = "the EfficientZero paper (arXiv 2111.00210)"
# The first release left no checksum, so its cards are known by their form.
_UNSIGNED_CARD = re.compile(
    r"---\n((library_name: lzero-ext|pipeline_tag: .*|tags:|model-index:|[- ] .*)\n)+---\n\n# EfficientZero for .*\n\n"
    r"(Mean reward: \S+ \+/- \S+, over one episode for each of the seeds [\d, to]+|It has not been scored)\.\n\n"
    r"(Against .* lost\.\n\n)?(It was trained for [\d,]+ steps with lzero-ext\.\n\n)?"
    r"(\[replay\.mp4]\S+ shows seed \d+\.\n\n)?```python\nfrom .*\n\nagent = .*\n.*\n```\n"
)


def model_card(
    checkpoint: Mapping[str, Any], source: str, seeds: Sequence[int], result: EvalReturn, opponent: str
) -> str:
    """`source` is what `from_pretrained` will be given. `opponent` is a game's."""
    env_id, steps, needs = checkpoint["settings"]["env"]["env_id"], checkpoint["last_step"], checkpoint["needs"]
    policy = Settings.model_validate(checkpoint["settings"]).policy
    name, score = env_id or "custom", f"{_figure(result.eval_value)} +/- {_figure(result.eval_value_std)}"
    # The Hub takes word characters, dashes, dots and one slash.
    owner, _, rest = re.sub(r"[^\w./-]", "-", name.rpartition(":")[2], flags=re.ASCII).partition("/")
    task, kind = "reinforcement-learning", "/".join(filter(None, [owner, rest.replace("/", "-")])) or "custom"
    metadata = ModelCardData(
        library_name=LIBRARY,
        pipeline_tag=task,
        tags=[kind, task, "deep-reinforcement-learning", "efficientzero"],
        model_name="EfficientZero",
        eval_results=[
            EvalResult(
                task, kind, name, "mean_reward", score, task_name=task, metric_name="mean_reward", verified=False
            )
        ]
        if result.scored_episodes
        else None,
    )
    is_range = len(seeds) > 2 and list(seeds) == list(range(seeds[0], seeds[-1] + 1))
    stated = f"{seeds[0]} to {seeds[-1]}" if is_range else ", ".join(map(str, seeds))
    arguments = [repr(source), *(f"env_id={env_id!r}" if need == "env_id" else f"{need}=..." for need in needs)]
    record = result.record if result.scored_episodes else None
    paragraphs = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# EfficientZero for {_as_text(name)}",
        f"Mean reward: {score}, over one episode for each of the seeds {stated}."
        if result.scored_episodes
        else "It has not been scored.",
        *([result.cut_note] if result.cut_note else []),
        *(["Against {}: {} won, {} drawn and {} lost.".format(opponent, *record)] if record else []),
        *([f"It was trained for {steps:,} steps with {LIBRARY}."] if steps else []),
        _algorithm(policy, "model" in needs, bool(checkpoint["plans_in_rules"])),
        *([f"[{VIDEO}]({VIDEO}) shows seed {seeds[0]}."] if result.videos else []),
        "```python\nfrom lzero_ext import EfficientZeroAgent\n\n"
        f"agent = EfficientZeroAgent.from_pretrained({', '.join(arguments)})\n"
        + ("agent.deploy(enable_save_replay=True)\n```" if result.scores else "action = agent.act(observation)\n```"),
    ]
    return _with_checksum("\n\n".join(paragraphs) + "\n")


def _algorithm(policy: PolicySettings, is_own_model: bool, plans_in_rules: bool) -> str:
    """How these settings differ from the paper whose name the agent carries."""
    model, corrects = policy.model, policy.off_policy_correction
    added = {
        "Q heads, which learn from real steps and which the search starts from": model.num_q_heads,
        "advantage learning": model.num_q_heads and policy.widens_gaps,
        "a model that predicts the next board": model.learns_rules,
        "a search in rules that it has learnt": plans_in_rules,
        "a search in copies of the environment": policy.plan_with == "environment",
        "Gumbel search": policy.search == "gumbel",
        "off-policy correction by traces": corrects and policy.off_policy_method == "trace",
        "held random actions": policy.random_action_share,
        "averaged weights": policy.weight_averaging and not is_own_model,
    }
    used = {
        "value prefix": policy.use_value_prefix,
        "consistency loss": policy.trains_consistency,
        "off-policy correction": corrects,
        "reanalysis": policy.use_reanalyze,
        "prioritised replay": policy.use_priority,
    }
    adds, lacks = "; ".join(filter(added.get, added)), ", ".join(name for name in used if not used[name])
    if not (adds or lacks):
        return f"It has the algorithm of {_PAPER}."
    differences = [f"It adds {adds}."] * bool(adds) + [f"It leaves out the paper's {lacks}."] * bool(lacks)
    return f"It differs from {_PAPER}. {' '.join(differences)} To train the paper's algorithm, set `preset: paper`."


def is_unedited_card(path: Path) -> bool:
    text = path.read_text("utf-8", "replace")
    return text == _with_checksum(text.rpartition("\n<!--")[0]) or bool(_UNSIGNED_CARD.fullmatch(text))


def _with_checksum(text: str) -> str:
    return (
        f"{text}\n<!-- Once edited, this card is never replaced: {hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"
    )


def _figure(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 1 or not value else f"{value:.3g}"


def _as_text(text: str) -> str:
    return re.sub(r"[^\w./ -]|_", lambda special: f"&#{ord(special[0])};", text)
