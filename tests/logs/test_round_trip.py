"""Random episodes, written as the users of other tools write them, come back as the same steps. Damaged, they are
refused by their place, or come back with nothing invented and every row accounted for."""

import csv
import io
import itertools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from logged import read, saved

from lzero_ext.errors import ConfigError


class Step(NamedTuple):
    episode: int
    step: int
    seen: np.ndarray
    action: int
    reward: float
    terminated: bool
    truncated: bool
    after: np.ndarray

    @property
    def done(self):
        return self.terminated or self.truncated


def random_steps(seed, size):
    """No two observations are alike, and each number has two exact decimals at most."""
    rng, steps = np.random.default_rng(seed), []
    frames = iter(rng.choice(40_000, (60, size), replace=False) / 4 - 5000)
    for episode in range(rng.integers(2, 6)):
        length, terminates = rng.integers(3, 9), bool(rng.integers(2))
        for step, (seen, after) in enumerate(itertools.pairwise(itertools.islice(frames, length + 1))):
            ends = [bool(step == length - 1 and terminates == wanted) for wanted in (True, False)]
            steps.append(Step(episode, step, seen, int(rng.integers(-1, 2)), rng.integers(-99, 99) / 4, *ends, after))
    return steps


def spread(name, values):
    return {name.format(index): value for index, value in enumerate(values)}


def by_pandas(steps, rng):
    """Shuffled, with the episode and the step in the index."""
    rows = [
        {"episode": x.episode, "step": x.step, **spread("obs_{}", x.seen), "action": x.action, "reward": x.reward}
        | {"action_prob": 0.5, **spread("next_obs_{}", x.after), "terminated": x.terminated, "truncated": x.truncated}
        for x in steps
    ]
    return pd.DataFrame(rows).set_index(["episode", "step"]).sample(frac=1, random_state=rng).to_csv()


def by_numpy(steps, rng):
    names = [*spread("obs{}", steps[0].seen), "actions", "rewards", "terminals", "timeouts"]
    rows, file = [[*x.seen, x.action, x.reward, x.terminated, x.truncated] for x in steps], io.StringIO()
    np.savetxt(file, rows, delimiter=(sign := rng.choice([" ", ",", "\t"])), header=sign.join(names))
    return file.getvalue()


def by_spreadsheet(steps, rng):
    """In German, newest first, under a title, with a row for each last observation."""

    def line(episode, step, numbers, end):
        time = pd.Timestamp("2026-01-30") + pd.Timedelta(hours=20 * episode + step)
        cells = ["" if x is None else f"{x:,.2f}".translate(str.maketrans(",.", ".,")) for x in numbers]
        return ";".join([f"Los {'äöüßé'[episode]}", f"{time:%d.%m.%Y %H:%M}", *cells, end])

    lines = []
    for x in steps:
        lines.append(line(x.episode, x.step, [*x.seen, x.action, x.reward], "WAHR" if x.terminated else "FALSCH"))
        lines += [line(x.episode, x.step + 1, [*x.after, None, None], "")] * x.done
    names = ["Episode", "Time Step", *spread("Obs {}", steps[0].seen), "Action", "Reward", "Terminated"]
    return "\r\n".join(["Anlage Süd;;", ";".join(names), *lines[::-1], ";;;", "Summe;;1,00"]) + "\r\n"


def by_old_gym(steps, rng):
    table = csv.writer(file := io.StringIO())
    table.writerow(["t", "state", "action", "reward", "next_state", "done", "info"])
    for x in steps:
        table.writerow([x.step, x.seen, x.action, x.reward, x.after, x.done, {"TimeLimit.truncated": x.truncated}])
    return file.getvalue()


def by_stable_baselines(steps, rng):
    """Two environments take turns. Each resets by itself, and hands over its last observation apart."""
    turns = itertools.zip_longest(*([x for x in steps if x.episode % 2 == env] for env in (0, 1)))
    rows = [
        {"env_id": x.episode % 2, "observations": x.seen.tolist(), "actions": np.array([x.action]), "rewards": x.reward}
        | {"dones": float(x.done), "timeouts": float(x.truncated)}
        | {"terminal_observation": x.after.tolist() if x.done else None}
        for x in itertools.chain(*turns)
        if x
    ]
    return pd.DataFrame(rows).to_csv(index=False)


def by_tianshou(steps, rng):
    rows = [
        {"obs": tuple(x.seen.tolist()), "act": x.action, "rew": x.reward, "terminated": x.terminated}
        | {"truncated": x.truncated, "done": x.done, "obs_next": tuple(x.after.tolist()), "info": {}, "policy": {}}
        for x in steps
    ]
    return pd.DataFrame(rows).to_csv()


WRITERS = (by_pandas, by_numpy, by_spreadsheet, by_old_gym, by_stable_baselines, by_tianshou)
each_writer = pytest.mark.parametrize("write", WRITERS)
seeds, sizes = st.integers(0, 10**6), st.integers(1, 4)


def read_back(text, size):
    """Each step by its observation, with what it led to unless that is terminal; and the rest that was read."""
    logs = read(saved(text, "cp1252"), seen=spaces.Box(-np.inf, np.inf, (size,)))
    x = logs.transitions
    found = zip(x.observation.tolist(), x.action, x.reward, x.terminated, x.next_observation.tolist(), strict=True)
    steps = {tuple(seen): (action - 1, reward, None if end else after) for seen, action, reward, end, after in found}
    assert len(steps) == len(x.reward)
    assert (x.next_observation[:-1] == x.observation[1:])[~(x.terminated | x.truncated)[:-1]].all()
    return steps, logs


def expected_of(steps):
    return {tuple(x.seen): (x.action, x.reward, None if x.terminated else x.after.tolist()) for x in steps}


@each_writer
@settings(max_examples=10, phases=[Phase.generate])
@given(seeds, sizes)
def test_the_same_steps_come_back(write, seed, size):
    steps = random_steps(seed, size)
    found, logs = read_back(write(steps, np.random.default_rng(seed)), size)
    assert found == expected_of(x for x in steps if not (x.truncated and write is by_numpy))
    ends = sum(x.terminated for x in steps), sum(x.truncated for x in steps)
    assert (logs.account.terminations, logs.account.truncations) == ends
    if write is not by_numpy:  # the others have the terminal observations too
        terminal = logs.transitions.next_observation[logs.transitions.terminated].tolist()
        assert sorted(terminal) == sorted(x.after.tolist() for x in steps if x.terminated)


DAMAGE = {
    "a word in a cell": lambda line, cells: [line.replace(cells[-1], "#REF!", 1)],
    "a cell lost": lambda line, cells: [line.replace(cells[-1] + cells[0], "", 1)],
    "a cell more": lambda line, cells: [line.replace(cells[-1], cells[-1] + cells[0] + "7", 1)],
    "zeros from a power cut": lambda line, cells: [line[:9] + "\0" * 20],
    "an open quote": lambda line, cells: ['"' + line],
    "a row twice": lambda line, cells: [line, line],
    "a row lost": lambda line, cells: [],
    "an empty row": lambda line, cells: ["", line],
}
NEEDS_ORDER = ("a row twice", "a row lost")  # only a step or a next observation can show these


@each_writer
@settings(max_examples=20, phases=[Phase.generate], report_multiple_bugs=False)
@given(seeds, st.sampled_from(list(DAMAGE)), st.integers(2, 6))
def test_damage_is_named_or_invents_nothing(write, seed, damage, row):
    if damage in NEEDS_ORDER and write in (by_numpy, by_stable_baselines):
        damage = "a cell lost"
    steps = random_steps(seed, 2)
    lines = write(steps, np.random.default_rng(seed)).splitlines()
    sign = next(sign for sign in ";\t, " if sign in lines[row])
    cells = next(csv.reader([lines[row]], delimiter=sign))
    number = next(cell for cell in cells[2:] if re.fullmatch(r"[-\d.]*\d[.,][-+\de]+", cell))
    lines[row : row + 1] = DAMAGE[damage](lines[row], [sign, number])
    try:
        found, logs = read_back("\n".join(lines) + "\n", 2)
    except ConfigError as refusal:
        is_named = any(f"{word} {row + more}" in str(refusal) for word in ("row", "line") for more in range(3))
        assert is_named, refusal  # noqa: PT017
        assert damage not in ("an empty row", "a row lost") or "Pass" in str(refusal)  # noqa: PT017
        return
    (table,) = logs.account.tables
    assert found.items() <= expected_of(steps).items()
    assert table.steps + sum(table.other_rows.values()) == table.rows == len(lines) - 1
    assert damage in ("an empty row", "a row lost")
