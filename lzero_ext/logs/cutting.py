"""Cuts a table's rows into episodes, and says what became of each row."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from lzero_ext.errors import ConfigError
from lzero_ext.logs.columns import key_of
from lzero_ext.logs.options import Choice, DoubtError
from lzero_ext.logs.order import GAP_CHOICES, SOURCE_CHOICE, Order, order_of
from lzero_ext.logs.table import Table

_END_ROLES = ("terminated", "truncated", "done", "continuing")
_END_WORDS = (
    "(^|_)(done|ends?|ended|over|last|final|finished|resets?|terminal|terminated|truncated|time_?(up|out|limit))$"
)
_OUTCOME_WORDS = "success|goal|solved|w[io]n|fail|crash|colli|dead|died|fell|fall"  # of a task that is really over
_CUT_OFF = r"(?i)\W*(timed?.?(out|up|limit)|truncat(ed|ion)|(max|step).?(episode.?)?(steps?|time|limit))(.?reached)?\W*"
_INFO_NAMES = ("info", "infos")  # where old gym and Stable-Baselines3 mark a time limit
_SHORTEST_TIME_LIMIT, _LEAST_ENDS, _FEW = 20, 5, 0.05


class Cut(NamedTuple):
    """One entry for each step that can be learnt from, episode after episode."""

    rows: np.ndarray
    has_next: np.ndarray  # whether its own row holds the observation that it led to, rather than the row after it
    is_unseen: np.ndarray  # whether neither does
    terminated: np.ndarray
    truncated: np.ndarray


def cut(table: Table, time_limit: int | None) -> Cut:
    """It first puts the table's rows in order. `time_limit` is the environment's, if that is known."""
    is_step, has_next = _check_cells(table)
    terminated, truncated = _ends(table)
    order = order_of(table, is_step, terminated | truncated)
    table.reorder(order.rows)
    is_step, has_next, terminated, truncated = (x[order.rows] for x in (is_step, has_next, terminated, truncated))
    _require_marked_episodes(table, order.is_linked, is_step)

    # A row with neither an action nor a reward holds an episode's last observation, so it follows an end.
    stops = (terminated | truncated)[:-1] & is_step[1:]
    _require_no_rows_after_an_end(table, order, stops)
    goes_on = order.is_linked & is_step[:-1] & ~stops & ~table.flags("first")[1:]
    is_broken = _where_next_observations_differ(table, goes_on, has_next[:-1])
    goes_on = np.append(goes_on & ~_cuts_at_gaps(table, order, goes_on & ~has_next[:-1], is_broken), False)
    has_step_after = goes_on & np.roll(is_step, -1)
    _require_no_other_end(table, has_step_after)
    _require_no_resets_as_steps(table, is_step, np.append(False, stops & order.is_linked))
    terminated = is_step & ~has_step_after & (terminated | (goes_on & np.roll(terminated, -1)))
    terminated &= ~_at_time_limit(table, time_limit, is_step & ~has_step_after, goes_on, terminated)

    is_kept = is_step & (goes_on | has_next | terminated)
    truncated = ~(goes_on & np.roll(is_kept, -1)) & ~terminated
    is_closing = ~is_step & np.roll(goes_on, 1)
    table.skipped["with an episode's last observation"] = int(is_closing.sum())
    table.skipped["with an observation that no step leads to"] = int((~is_step & ~is_closing).sum())
    table.skipped["with a last step whose outcome was not logged"] = int((is_step & ~is_kept).sum())
    rows = np.flatnonzero(is_kept)
    return Cut(rows, *(x[is_kept] for x in (has_next & ~goes_on, ~has_next & ~goes_on, terminated, truncated)))


def _check_cells(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns which rows hold a step, and which of those a next observation."""
    is_blank = {role: np.isnan(table.numbers(role)).all(1) for role in ("action", "reward", "next_observation")}
    is_step = ~(is_blank["action"] & is_blank["reward"])
    has_next = is_step & ~is_blank["next_observation"]
    needed = {"observation": np.ones_like(is_step), "next_observation": has_next}
    for role in ("observation", "action", "reward", "action_mask", "next_observation"):
        is_wrong = ~np.isfinite(table.numbers(role)) & needed.get(role, is_step)[:, None]
        table.refuse(role, is_wrong, "is blank or not finite")
    for role, like in (("reward", 1), ("next_observation", table.numbers("observation").shape[1])):
        if (width := table.numbers(role).shape[1]) != like and (role == "reward" or has_next.any()):
            raise ConfigError(f"{table.title} has {width} numbers for the {role}, in {table.roles[role]}, not {like}.")
    summed = table.numbers("observation"), table.numbers("reward")
    last, totals = np.concatenate([x[-1] for x in summed]), np.concatenate([x.sum(0) for x in summed])
    if len(table) > _LEAST_ENDS and np.count_nonzero(last) > 1 and np.allclose(totals, 2 * last, 1e-4, 0):
        raise ConfigError(f"{table.place(len(table) - 1)} holds the sums of the rows above it. Remove it.")
    return is_step, has_next


def _ends(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """`done` is either kind of end: whichever the table does not mark by itself."""
    terminated, truncated, done = map(table.flags, ("terminated", "truncated", "done"))
    done |= (table.numbers("continuing") == 0).any(1)
    if table.roles["terminated"] or "terminated" in (named := table.options.columns):
        return terminated, truncated | (done & ~terminated)
    for name, texts in _texts_left_out(table, done):
        if key_of(name) in _INFO_NAMES:
            truncated[done] |= texts.str.contains(r"TimeLimit\.truncated\W+(?:np\.)?[Tt]rue").to_numpy(bool)
        elif "truncated" not in named and (is_cut := texts.str.fullmatch(_CUT_OFF).to_numpy(bool)).any():
            truncated[done] |= is_cut
            table.notes.append(f"{table.title}: by the column {name}, {is_cut.sum():,} episodes were only cut off.")
    return done & ~truncated, truncated


def _require_marked_episodes(table: Table, is_linked: np.ndarray, is_step: np.ndarray) -> None:
    marks = [name for role in (*_END_ROLES, "first", "episode") for name in table.roles[role]]
    marks = [name for name in marks if table.frame[name].count()]
    if not marks and (~is_linked).sum() > table.labels().max():
        marks = table.roles["step"]  # it starts again with each episode
    if table.options.one_run and marks:
        raise ConfigError(f"{table.title} is said to be one run, but marks its episodes in {marks}. Leave one out.")
    if not marks and not table.options.one_run:
        role, flag = next(((role, name) for role, name, _ in _flags_left_out(table)), ("terminated", "NAME"))
        raise DoubtError(
            f"{table.title} has no column that says where an episode ends. It has {table.names}.",
            Choice(role, flag, "for one that marks the task's end"),
            Choice("episode", "NAME", "for one that labels the episodes"),
            Choice("one_run", True, "if the rows are one unbroken run"),
        )
    starts = np.flatnonzero(np.append(True, ~is_linked) & np.append(is_linked, False))
    if len(starts) and not is_step[starts].any() and is_step[starts + 1].all():
        raise ConfigError(
            f"{table.place(starts[0])} starts an episode with no action and no reward. If each row has the action "
            "that led to its observation, move the actions and rewards up by one row. Otherwise remove this one."
        )


def _require_no_rows_after_an_end(table: Table, order: Order, stops: np.ndarray) -> None:
    """A flag within a labelled episode may have been left on, or the rows may be newest first."""
    is_within = stops & order.is_linked & (np.diff(order.rows) == 1 if not table.roles["step"] else True)
    if not table.roles["episode"] or not is_within.any():
        return
    doubt = f"{table.place(is_within.argmax())} ends an episode, but more rows have its label."
    is_first = np.append(True, ~order.is_linked[:-1])
    if not table.roles["step"] and "step" not in table.options.columns and not (stops & ~is_first).any():
        raise DoubtError(
            doubt,
            Choice("step", "NAME", "if the rows are not in order"),
            Choice("step", None, "to take them as they stand"),
        )
    if "episode" not in table.options.columns:
        raise DoubtError(doubt, Choice("episode", table.roles["episode"], "if a label covers several episodes"))


def _where_next_observations_differ(table: Table, goes_on: np.ndarray, has_next: np.ndarray) -> np.ndarray:
    """[N − 1] where a row's next observation is not that of the episode's next row."""
    if not has_next.any():
        return np.zeros_like(goes_on)
    seen, after, agrees = table.numbers("observation"), table.numbers("next_observation"), np.ones_like(goes_on)
    for ours, theirs in zip(after[:-1].T, seen[1:].T, strict=True):
        agrees &= np.abs(ours - theirs) <= 1e-5 * np.abs(ours).clip(1e-3)
    _require_no_automatic_resets(table, goes_on, has_next & ~goes_on, agrees)
    rows = np.flatnonzero(is_broken := goes_on & has_next & ~agrees)
    if table.options.gaps == "cut":
        return is_broken
    if (is_repeat := (seen[rows] == seen[rows + 1]).all(1) & (after[rows] == after[rows + 1]).all(1)).any():
        raise DoubtError(
            f"{table.place(rows[is_repeat][0] + 1)} repeats the row before it. Remove it.",
            Choice("gaps", "cut", "if it is a step of its own"),
        )
    if len(rows) > max(1, (goes_on & has_next).sum() / 2):
        raise DoubtError(
            f"{table.cell_of('next_observation', rows[0])}: like most, this is not the observation in the episode's "
            "next row.",
            Choice("gaps", "cut", "if the rows are single steps in no order"),
            SOURCE_CHOICE,
            Choice("next_observation", None, "if these columns hold something else"),
        )
    return is_broken


def _cuts_at_gaps(table: Table, order: Order, is_unchecked: np.ndarray, is_broken: np.ndarray) -> np.ndarray:
    """A gap counts only where no next observation shows whether the next row follows."""
    is_gap = order.is_gap & is_unchecked
    if is_gap.any() and order.doubt and not table.options.gaps:
        place = table.place(is_gap.argmax() + 1)
        raise DoubtError(f"{place}: {order.doubt}, at the first of {is_gap.sum():,} such places.", *GAP_CHOICES)
    is_cut = is_broken | (is_gap & (table.options.gaps != "join"))
    for found, fate in ((is_cut, "Episodes are cut there"), (is_gap & ~is_cut, "Episodes go on across them")):
        if found.any():
            first = table.row_number(found.argmax() + 1)
            table.notes.append(f"{table.title} has {found.sum():,} gaps, one before row {first}. {fate}.")
    return is_cut


def _require_no_automatic_resets(table: Table, goes_on: np.ndarray, is_last: np.ndarray, agrees: np.ndarray) -> None:
    """`agrees`: whether the next observation is that of the row after it."""
    seen, after = table.numbers("observation"), table.numbers("next_observation")
    if "next_observation" in table.options.columns or not is_last.any() or (seen == seen[0]).all():
        return
    lasts, firsts = np.flatnonzero(is_last), np.flatnonzero(~goes_on) + 1
    is_fine, agrees = (seen[lasts] % 1).any(), agrees[is_last]
    if is_fine:  # fractions are not equal by chance, so the other episode may be anywhere, as among parallel ones
        ends, starts = (pd.util.hash_pandas_object(pd.DataFrame(x), index=False) for x in (after[lasts], seen[firsts]))
        agrees = agrees | (ends.isin(starts) & ~ends.duplicated(keep=False) & (after[lasts] != seen[lasts]).any(1))
    are_many = len(agrees) >= _LEAST_ENDS
    if (agrees.all() and (is_fine or are_many)) or (is_fine and are_many and agrees.mean() > 0.5):
        raise DoubtError(
            f"{table.title}: at the episodes' ends, the next observation is the first of another episode. A vector "
            "environment that resets by itself returns that in place of the last one.",
            Choice("next_observation", None, "if so"),
            Choice("next_observation", table.roles["next_observation"], "if each episode starts where the last ended"),
        )


def _require_no_resets_as_steps(table: Table, is_step: np.ndarray, follows_end: np.ndarray) -> None:
    """Gymnasium's vector environments spend the step after an end on the reset, and pay nothing for it."""
    is_unpaid = table.numbers("reward")[:, 0] == 0
    if follows_end.sum() < _LEAST_ENDS or is_unpaid[0] or not is_unpaid[follows_end].all():
        return
    if is_unpaid[is_step & ~follows_end].mean() < _FEW:
        raise ConfigError(
            f"{table.place(int(follows_end.argmax()))}: every row after an episode's end has a reward of 0, as "
            "a vector environment's reset has. Those are no steps. Blank their actions and rewards, or remove them."
        )


def _texts_left_out(table: Table, rows: np.ndarray) -> Iterator[tuple[str, pd.Series]]:
    """The columns without a role that hold no numbers, in these rows."""
    for name, cells in table.left_out():
        if cells.dtype.kind in "OU":
            yield name, cells.iloc[rows].astype(object).fillna("").astype(str)


def _flags_left_out(table: Table) -> Iterator[tuple[str, str, np.ndarray]]:
    """The columns without a role that could mark ends: the role that they would have, and the rows."""
    for name, cells in table.left_out():
        if cells.iloc[:100].astype(str).nunique() > 5:
            continue
        try:
            values = table.column(name)
        except ConfigError:
            continue
        is_zero, is_set = values[:, 0] == 0, values[:, 0] > 0
        if values.shape[1] > 1 or (values < 0).any() or not 0 < is_set.sum() < len(values):
            continue
        if (values[is_set] <= 1).all() and not np.ptp(values[is_set]) and 0 < is_zero.sum() < is_set.sum():
            yield "continuing", name, is_zero
        if (values[is_set] == 1).all():
            yield "terminated", name, is_set


def _require_no_other_end(table: Table, has_step_after: np.ndarray) -> None:
    """A column under an unknown name may mark terminations, the ends that are none, or more ends."""
    settled = {role for role in _END_ROLES if table.roles[role]} | set(table.options.columns) - {"done"}
    lacks_terminated = not settled & {"terminated", "done", "continuing"}
    may_lack_ends = not (table.roles["episode"] or "truncated" in settled)
    is_lone = table.roles["done"] and not settled & {"terminated", "truncated"}
    if table.options.one_run or not (lacks_terminated or may_lack_ends or is_lone):
        return
    for role, name, flags in _flags_left_out(table):
        is_within = bool(flags[has_step_after].any())
        if role == "continuing":
            is_doubt = lacks_terminated and not is_within and bool(has_step_after.any())
        elif is_within:
            is_doubt = may_lack_ends and bool(re.search(_END_WORDS, key_of(name)))
        else:
            splits_ends = is_lone and has_step_after.any() and len(set(flags[table.flags("done")])) > 1
            is_doubt = lacks_terminated or bool(splits_ends and not re.search(_OUTCOME_WORDS, key_of(name)))
        if is_doubt:
            lacking = "terminated" if lacks_terminated and not is_within else "truncated"
            raise DoubtError(
                f"{table.title}: the column {name} may mark the ends of episodes.",
                Choice(role, name, "if the task ends there"),
                *[Choice("truncated", name, "if episodes are only cut off there")] * (role == "terminated"),
                Choice(lacking, None, "if it means something else"),
            )
    for name, texts in _texts_left_out(table, ~has_step_after) if lacks_terminated else ():
        if 0 < texts.str.fullmatch(_CUT_OFF).sum() < (texts != "").sum():
            raise DoubtError(
                f"{table.title}: the column {name} may say why episodes end. Add a column terminated that is true "
                "where the task ended.",
                Choice("terminated", None, "if all were only cut off"),
            )


def _at_time_limit(
    table: Table, limit: int | None, is_last: np.ndarray, goes_on: np.ndarray, is_done: np.ndarray
) -> np.ndarray:
    """Which ends are a time limit's. A lone `done`, as old gym returns it, does not tell them from terminations."""
    is_lone = table.roles["done"] and not (table.roles["terminated"] or table.roles["truncated"])
    is_lone = is_lone and not any(key_of(name) in _INFO_NAMES for name, _ in table.left_out())
    if not ((given := table.options.time_limit) or is_lone) or not is_done.any():
        return np.zeros_like(is_done)
    ends, starts = np.flatnonzero(is_last), np.flatnonzero(~np.roll(goes_on, 1))
    lengths = np.zeros(len(is_last), np.int64)
    lengths[ends] = ends + 1 - starts[np.searchsorted(starts, ends, "right") - 1]
    longest, counts = int(lengths.max()), np.bincount(lengths[is_done], minlength=lengths.max() + 1)
    if given and longest > given:
        raise ConfigError(f"{table.title} has an episode of {longest:,} steps, past its time limit of {given:,}.")
    if given or longest == limit:
        return lengths == (given or limit)
    if longest >= _SHORTEST_TIME_LIMIT and counts[-1] >= max(_LEAST_ENDS, 3 * counts[:-1].max()):
        name, finding = table.roles["done"][0], f"{counts[-1]:,} episodes are done after just {longest:,} steps"
        if counts[:-1].any():
            raise DoubtError(
                f"{table.title}: {finding}, and none later. That may be a time limit.",
                Choice("time_limit", longest, "if so"),
                Choice("terminated", name, "if the task ends there"),
            )
        table.notes.append(f"{table.title}: all {finding}. That is taken as the task's end, not as a time limit.")
    return np.zeros_like(is_done)
