"""The scripts in entry/ and the examples in the docs run, and the docs match the code."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbclient
import nbformat
import pytest
from helpers import ROOT, curves_of
from jupyter_client import KernelManager

from lzero_ext.config.reference import settings_reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def printed_by(script, label, capsys):
    runpy.run_path(str(ROOT / "entry" / script), run_name="__main__")
    return float(re.search(rf"{label}: ([\d.]+)", capsys.readouterr().out)[1])


@pytest.mark.slow
def test_train_then_deploy(capsys):
    assert printed_by("train.py", "Score", capsys) > 400
    assert Path("runs/cartpole/videos/seed_0.mp4").exists()
    assert printed_by("deploy.py", "Score", capsys) > 300


@pytest.mark.slow
def test_own_environment(capsys):
    assert printed_by("own_environment.py", "Success rate", capsys) >= 0.9
    assert Path("runs/grid-walk/videos/deploy.mp4").exists()


@pytest.mark.slow
def test_hub(capsys):
    assert printed_by("hub.py", "Score", capsys) > 400
    assert Path("my-cartpole/replay.mp4").exists()


@pytest.mark.slow
def test_extra_loss(capsys):
    assert printed_by("extra_loss.py", "Score", capsys) > 100
    assert curves_of(SimpleNamespace(exp_name="CartPole-v1-EfficientZero"))["train/extra_loss"]


@pytest.mark.slow
def test_own_middleware(capsys):
    assert printed_by("own_middleware.py", "Stopped at step", capsys) < 10_000


@pytest.mark.slow
def test_from_a_csv_to_a_file_that_beats_the_rule(capsys):
    runpy.run_path(str(ROOT / "entry" / "battery.py"), run_name="__main__")
    against_rule, against_search = (
        [float(number) for number in found]
        for found in re.findall(r" (\S+), (?:baseline|full search) (\S+): \S+ \(95%: (\S+)", capsys.readouterr().out)
    )
    assert against_rule[2] > 0
    assert against_search[0] > max(0.97 * against_search[1], 1.1 * against_rule[1])


@pytest.mark.slow
def test_from_hidden_orders_to_a_file_that_beats_the_schedule(monkeypatch):
    monkeypatch.setattr("sys.argv", ["stock.py"])
    found = runpy.run_path(str(ROOT / "entry" / "stock.py"), run_name="__main__")
    assert found["agent"].compare(found["schedule"], seeds=30).interval[0] > 0
    assert found["play_with_file"]("stock.onnx") < 12


@pytest.mark.slow
def test_the_notebook_shows_each_result_inline():
    notebook = nbformat.read(ROOT / "entry" / "tour.ipynb", 4)
    manager = KernelManager(transport="ipc")
    try:
        nbclient.NotebookClient(notebook, km=manager, timeout=300).execute()
    finally:
        manager.shutdown_kernel(now=True)
    shown = [cell.outputs[-1].data["text/html"] for cell in notebook.cells if cell.cell_type == "code"]
    parts = ("Updates", "95% interval", "Visits", "<video", "Training report")
    assert all(part in html for part, html in zip(parts, shown, strict=True))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "entry")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example, names)
    assert names["agent"].env_steps > 0 or names["agent"].policy.learner.updates > 0  # logs take no steps


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")(?!http|#)([^)#"]+)', page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_settings_page_is_current():
    """Its tables are the output of `python -m lzero_ext.config.reference`."""
    assert all(tables in (ROOT / "docs" / "settings.md").read_text() for tables in settings_reference())


def test_the_scores_page_shows_the_saved_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    page = (ROOT / "docs" / "scores.md").read_text()
    scripts = "scores", "atari", "ablation", "rules", "own_network", "planning", "stock", "hidden", "offline"
    *others, offline = (runpy.run_path(str(ROOT / "benchmarks" / f"{x}.py")) for x in scripts)
    tables = *(table for other in others for table in other["tables"]()), offline["table"]()
    assert [table for table in tables if table not in page] == []


def test_the_speed_page_shows_the_saved_results():
    table = subprocess.check_output([sys.executable, ROOT / "benchmarks" / "peers.py"], text=True)
    assert "PPO" in table
    assert table in (ROOT / "docs" / "speed.md").read_text()


@pytest.mark.slow
def test_the_speed_benchmark_can_still_measure_our_side(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    processes = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "processes.py")))
    jobs = "search 1", "update", "batch", "bytes", "sample 10000 True", "default search", "search operations"
    with processes.side(processes.OURS, "our_work.py") as ours:
        assert all(ours.ask(job) > 0 for job in (*jobs, "fused update", "autograd update", "update operations"))
    assert 0.8 < sum(processes.run_once(processes.OURS, "our_overhead.py", "shares").values()) < 1.2
