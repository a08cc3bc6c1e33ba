"""Tables as people save them: the clean file's steps, or a refusal that names the doubt and what settles it."""

import bz2
import gzip
import lzma
import re
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import same
from logged import CLEAN, EPISODES, read, saved, steps_of

from lzero_ext.errors import ConfigError
from lzero_ext.logs.options import DoubtError, Room

HEAD, *ROWS = CLEAN.splitlines()
NEXT = "1200,.5,1.25,7,-1,1.5,0\n7,1.25,2,8,1,-2,1\n9,3,4,10,0,.25,0"


def with_arrays(form):
    rows = [row.split(",") for row in ROWS]
    lines = [",".join([*row[:2], '"' + form.format(*row[2:4]) + '"', *row[4:]]) for row in rows]
    return "\n".join([HEAD.replace("obs_0,obs_1", "obs"), *lines])


def counting(rows, **columns):
    """A run whose first observation and reward are the row's number."""
    return pd.DataFrame({"obs_0": range(rows), "obs_1": 0.5, "action": 0, "reward": range(rows), **columns})


def settled(logs, doubt, choice, **options):
    """What is read once the user passes what the refusal shows."""
    with pytest.raises(DoubtError, match=doubt) as refusal:
        read(logs, **options)
    assert choice in str(refusal.value)
    return read(logs, **options | eval(f"dict({choice})"))


def lengths_in(logs):
    return np.diff(np.flatnonzero(logs.transitions.terminated | logs.transitions.truncated), prepend=-1).tolist()


SAVED_AS = {
    "clean": (CLEAN, "utf-8"),
    "Excel": (CLEAN.replace("\n", "\r\n").upper(), "utf-8-sig"),
    "old Mac": (CLEAN.replace("\n", "\r"), "utf-8"),
    "no byte-order mark": (CLEAN, "utf-16-le"),
    "Unicode text": (CLEAN.replace(",", "\t"), "utf-16"),
    "German": ("Anlage Süd\n\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"), "cp1252"),
    "Russian labels": (CLEAN.replace("\na,", "\nдень,").replace("\nb,", "\nночь,"), "cp1251"),
    "labels like numbers": (CLEAN.replace("\na,", "\n1.1,").replace("\nb,", "\n1.10,"), "utf-8"),
    "thousands": (CLEAN.replace("1200", '"1,200"').replace("-", "−"), "utf-8"),
    "padded": ("sep=,\n" + CLEAN.replace(",", ", ").replace("\nb", "\n,,,\n\nb"), "utf-8"),
    "database": ("\n".join([HEAD, *ROWS[::-1][2:], *ROWS[::-1][:2]]).replace(",,,", ",NULL,NULL,f"), "utf-8"),
    "joined": ("\n".join([HEAD, *ROWS[:3], HEAD, *ROWS[3:]]), "utf-8"),
    "totals": (CLEAN + "Total,,10.75,1234,0,-0.25,\n", "utf-8"),
    "short last rows": (CLEAN.replace(",,,", ""), "utf-8"),
    "no episodes": ("\n".join(line.partition(",")[2] for line in CLEAN.splitlines()), "utf-8"),
    "savetxt": ("# " + CLEAN.replace(",,,", ",nan,nan,nan").replace(",", " "), "utf-8"),
    "words": (CLEAN.replace(HEAD, "Episode ID,timeStep,Obs 0,Obs[1],Action,Rewards,isTerminal"), "utf-8"),
    "wrapped names": (CLEAN.replace("obs_0,obs_1", '"Obs\n0","Obs\n1"'), "utf-8"),
    "next": ("obs1,obs0,next_obs0,next_obs1,action,reward,done\n" + NEXT, "utf-8"),
    "obs_next": ("obs_1,obs_0,obs_next_0,obs_next_1,act,rew,is_done\n" + NEXT, "utf-8"),
    "NumPy arrays": (with_arrays("[{} {}]"), "utf-8"),
    "wrapped arrays": (with_arrays("[[ {}]\n [{} ]]"), "utf-8"),
    "tuples": (with_arrays("({}, {})"), "utf-8"),
    "JSON": (with_arrays("[{},{}]"), "utf-8"),
    "reprs": (with_arrays("array([{}, {}], dtype=float32)"), "utf-8"),
    "NumPy 2 scalars": (with_arrays("[np.float32({}), np.int64({})]"), "utf-8"),
    "units": ("\n".join([HEAD, "-,-,°C,m3/h,-,EUR,", *ROWS]), "utf-8"),
    "footer": (CLEAN + "# end of log\n\x1a", "utf-8"),
    "R": ("\n".join([HEAD, *(f'"{n}",{row}' for n, row in enumerate(ROWS, 1))]), "utf-8"),
    "Spanish flags": (CLEAN.replace("true", "VERDADERO").replace("false", "FALSO"), "utf-8"),
    "pressure and flow": (CLEAN.replace("obs_0,obs_1", "obs_p,obs_q"), "utf-8"),
    "PK": (CLEAN.replace("episode", "PK,episode").replace("\na", "\n7,a").replace("\nb", "\n7,b"), "utf-8"),
    "PAR1": (CLEAN.replace("episode", "PAR1,episode").replace("\na", "\n7,a").replace("\nb", "\n7,b"), "utf-8"),
    **{library.__name__: (library.compress(CLEAN.encode()), None) for library in (gzip, bz2, lzma)},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_gives_the_same_however_it_was_saved(form):
    logs = read(saved(*SAVED_AS[form]))
    assert same(logs.transitions, steps_of(EPISODES))
    (table,) = logs.account.tables
    assert table.rows == table.steps + sum(table.other_rows.values())


def test_so_do_parquet_its_folders_and_dataframes():
    table, expected = pd.read_csv(saved(CLEAN)), steps_of(EPISODES)
    table.to_parquet("folder", partition_cols=["episode"])
    indexed = table.iloc[[0, 3, 2, 1, 4]].set_index(["episode", "step"])
    indexed.to_parquet("indexed.parquet")
    for logs in (table, table.convert_dtypes(), table.astype(str), indexed, "folder", "indexed.parquet"):
        assert same(steps_of(logs), expected)
    table = table.assign(sensors=table[["obs_0", "obs_1"]].to_numpy().tolist()).rename(columns={"reward": "Net €"})
    table.assign(step=pd.to_datetime(table["step"], unit="h")).to_parquet("logs.parquet")
    assert same(steps_of("logs.parquet", columns={"observation": "sensors", "reward": "net €"}), expected)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("T °C", "cp1252"), ("µm m³", "cp1252"), ("Температура", "cp1251"), ("温度", "gbk"), ("温度", "cp932")],
)
def test_a_name_is_found_in_any_windows_encoding(name, encoding):
    file = saved(CLEAN.replace("obs_1", name), encoding)
    assert same(steps_of(file, columns={"observation": ["obs_0", name]}), steps_of(EPISODES))


def test_the_account_has_every_row_and_column():
    rows = ["Plant 4", f"{HEAD},action_prob", *(f"{row},0.5" for row in ROWS[:4]), ",,", "b,1,4,10,1,9,0,0.5"]
    assert str(read(saved("\n".join(rows))).account).splitlines() == [
        "logs.csv has 7 rows: 3 steps, 1 above the header, 1 empty, 1 with an episode's last observation, "
        "1 with a last step whose outcome was not logged.",
        "  observation:      obs_0, obs_1",
        "  action:           action",
        "  reward:           reward",
        "  terminated:       terminated",
        "  episode:          episode",
        "  step:             step",
        "  left out:         action_prob",
        "The logs hold 3 steps in 2 episodes, with 1 terminations and 1 truncations.",
    ]


def test_a_step_whose_outcome_was_not_logged_is_kept_only_if_it_terminates():
    logs = read(saved("\n".join([HEAD, *ROWS[:2], ROWS[3], "b,1,4,10,1,9,0", "b,2,5,9,1,8,0", "b,7,6,9,1,7,0"])))
    steps = logs.transitions
    assert (steps.reward.tolist(), steps.truncated.tolist()) == ([1.5, -2, 0.25, 9], [False, False, False, True])
    assert not (steps.next_observation[1] == steps.observation).any()
    assert "1 gaps, one before row 7" in str(logs.account)
    assert logs.account.tables[0].other_rows == {"with a last step whose outcome was not logged": 2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.25", "oops", "logs.csv, row 3, column obs_0: 'oops' is not a number"),
        ("1.25", '"1,25"', "row 3, column obs_0: '1,25' is not a number with '.' as the decimal sign"),
        ("1.25", "1 25", "row 3, column obs_0: '1 25' is not a number"),
        ("1.25", "1e60", "row 3, columns obs_0, obs_1: 1e.60 is too large"),
        ("1.25", "1.\0\0", "line 3 is not text"),
        (",7,", ",,", "logs.csv, row 3, column obs_1: the observation is blank"),
        (",7,", ",", "row 3: it has 6 cells under 7 names"),
        (",7,", ',"7,', "row 3: a quote is left open"),
        ("0.25", "inf", "row 5, column reward: the reward is blank or not finite"),
        ("0.25", "yes", "row 5, column reward: 'yes' is not a number"),
        ("0.25,false\nb,1,4,10,,,\n", "0.2", "row 5: it has 6 cells under 7 names"),
        ("9,0,", "9,2,", r"row 5, column action: 2 is no action of Discrete"),
        ("9,0,", "9,,", "row 5, column action: the action is blank"),
        ("true", "2", "row 3, column terminated: it must be true or false"),
        ("a,1", "a,0", "row 3, column step: its episode has this step twice, here and in row 2"),
        ("a,1", "a,NaT", "row 3, column step: the step is blank"),
        ("a,1", "A,1", "row 3, column episode: 'a' and 'A' may be the same episode"),
        ("a,1", ",1", "row 3, column episode: the episode is blank"),
        ("1.5,false", "1.5,true", "row 2 ends an episode, but more rows have its label"),
        ("1.5,false", "1.5,false,,,1", "row 2: it has 10 cells under 7 names"),
        ("b,1,4", "b,1,4,4,4", "row 6: it has 9 cells under 7 names"),
        ("b,1,4,10,,,", "b,1,4,10,,,,,,1", "row 6: it has 10 cells under 7 names"),
        ("true", "x", "'x' is not a number. Write 1 and 0, true and false"),
        ("0.25", "3.4e38", "row 5, column reward: the reward 3.4e.38 is too large"),
        ("\nb,0", f"\n{HEAD.replace('0,obs_1', '1,obs_0')}\nb,0", "row 5: it is another header, with 'obs_1'"),
        ("\nb,0", f"\n{HEAD.replace('obs_1', 'obs_9')}\nb,0", "row 5: it is another header, with 'obs_9'"),
        ("\nb,0", f"\n{HEAD.replace('action,reward', 'reward,action')}\nb,0", "row 5: it is another header"),
        (HEAD + "\n", "", "no header"),
        ("terminated", "reward", "2 columns named 'reward'. Rename"),
        ("reward", "profit", "no column for the reward"),
        ("obs_1", "obs_0", "2 columns named 'obs_0'"),
        ("obs_1", "other", r"1 numbers for the observation, in \['obs_0'\]"),
        (CLEAN, HEAD, "no rows of data"),
        (CLEAN, "", "is empty"),
    ],
)
def test_a_bad_row_is_refused_by_file_row_and_column(old, new, message):
    with pytest.raises(ConfigError, match=message):
        read(saved(CLEAN.replace(old, new)))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[3 ... 9]", "shortened"),
        ("[3 9 1]", "3 numbers, and others 2"),
        ("[3,5 9]", "commas"),
        ("[3 x]", "'x' is not"),
    ],
)
def test_a_bad_array_is_refused(cell, message):
    with pytest.raises(ConfigError, match=f"row 5, column obs: .*{message}"):
        read(saved(with_arrays("[{} {}]").replace("[3 9]", cell)))


def test_rows_that_a_quote_swallows_are_missed():
    table = counting(6, done=0, remark=["", '"', "", "", '"', ""])
    with pytest.raises(ConfigError, match="row 3: a quote is left open"):
        read(saved(table.to_csv(index=False).replace('""""', '"')))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\3\4\xff", "a workbook"),
        (b"\x89HDF\r\n\x1a\n\xff", "an HDF5 file"),
        (b"\x80\x04\x95", "a pickle"),
        (b'{"obs": [1, 2]}', "JSON"),
        (b"PAR1\x15\xff", "Cannot read the logs"),
        (gzip.compress(CLEAN.encode())[:-9], "Cannot read the logs"),
        (bytes(range(256)), "neither CSV nor Parquet"),
    ],
)
def test_another_format_is_refused_by_its_name(content, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        read(saved(content))
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("logs", "options", "message"),
    [
        (["logs.csv", "./logs.csv"], {}, "given twice"),
        (".", {}, "neither a Parquet nor a Minari dataset"),
        ("missing.csv", {}, "No such file"),
        ("logs.csv", {"columns": {"reward": 3}}, "no columns named '3'"),
        ("logs.csv", {"columns": {"observation": {"a": "obs_0"}}}, "must be a name or a list"),
        ("logs.csv", {"gaps": "skip"}, "gaps must be 'cut' or 'join'"),
        ("logs.csv", {"one_run": True}, "marks its episodes"),
        (counting(3, done=0), {"date_format": "%Y"}, "no column for the step"),
        (EPISODES, {"decimal": ","}, "decimal is for tables"),
        (counting(3, step=pd.to_datetime(["2026", None, "2027"])), {}, "row 1, column step: the step is blank"),
        (counting(3, done=0, obs_1=[1, {}, 2]), {}, "row 1, column obs_1: {} is not a number"),
        (counting(3, done=0, obs_1=pd.date_range("2026", periods=3)), {}, "row 0, column obs_1: .* is not a number"),
    ],
)
def test_a_bad_argument_is_named(logs, options, message):
    saved(CLEAN)
    with pytest.raises(ConfigError, match=message):
        read(logs, **options)


@pytest.mark.parametrize("cells", ["1,131;1.467", "2;1,467", "2;1.467"])
def test_a_sign_that_could_be_either_is_asked_for_and_holds_for_the_whole_file(cells):
    file = saved(f"obs0;obs1;action;reward;done\n{cells};0;1;1")
    for sign, other in (",.", ".,"):
        numbers = [float(cell.replace(other, "").replace(",", ".")) for cell in cells.split(";")]
        logs = settled(file, "row 2, column obs.: .* could mark decimals or thousands", f"decimal={sign!r}")
        assert logs.transitions.observation[0] == pytest.approx(numbers)


def test_a_decimal_comma_far_down_settles_the_rows_above():
    file = saved("obs0;obs1;action;reward;done\n" + "1.467;2;0;1;1\n" * 3000 + "0,5;2;0;1;1")
    assert steps_of(file).observation[[0, -1], 0].tolist() == [1467, 0.5]


def test_files_are_matched_by_their_columns_names():
    first = counting(2, done=[0, 1]).rename(columns={"obs_0": "obs_pos", "obs_1": "obs_vel"})
    assert (
        steps_of([first, first[first.columns[::-1]]], repeats="keep").observation.tolist() == [[0, 0.5], [1, 0.5]] * 2
    )
    with pytest.raises(DoubtError, match=r"earlier logs had \['obs_pos', 'obs_vel'\]"):
        read([first, first.rename(columns={"obs_vel": "obs_angle"})])


@pytest.mark.parametrize("name", ["obs_next_0", "obs_0_next", "obs_prev_0", "action_prob", "action_log_prob", "state"])
def test_a_column_that_only_looks_like_one_more_is_not_taken(name):
    table = counting(2, done=[0, 1], **{name: 0.25})
    if name == "state":
        logs = settled(table, "which columns hold the observation", "columns={'observation': ['obs_0', 'obs_1']}")
    else:
        logs = read(table)
    assert logs.account.tables[0].left_out == [name]


def test_two_candidates_for_a_role_are_asked_about():
    logs = settled(counting(2, done=1, action_applied=1), "the action", "columns={'action': ['action_applied']}")
    assert logs.transitions.action.tolist() == [2, 2]
    with pytest.raises(DoubtError, match="no column for the action"):
        read(counting(2, done=1).rename(columns={"action": "action_prob"}))


@pytest.mark.parametrize("name", ["done", "dones", "is_done", "is_terminal", "Terminals"])
def test_an_end_column_is_taken(name):
    assert steps_of(counting(4, **{name: [0, 1, 0, 1]})).terminated.tolist() == [False, True] * 2


def test_ends_under_another_name_are_asked_about():
    table = counting(4, finished=[0, 1, 0, 1])
    assert lengths_in(settled(table, "where an episode ends", "one_run=True")) == [3]
    assert lengths_in(settled(counting(4, done=None), "where an episode ends", "one_run=True")) == [3]
    for logs in (table, table.assign(episode=[0, 0, 1, 1])):
        assert settled(logs, "ends", "columns={'terminated': 'finished'}").account.terminations == 2
    table = counting(6, terminated=[0] * 5 + [1], time_up=[0, 0, 1, 0, 0, 0])
    assert lengths_in(settled(table, "time_up may mark", "columns={'truncated': 'time_up'}")) == [2, 3]


def test_a_lone_done_is_a_time_limit_only_where_that_is_known():
    table = counting(130, done=np.isin(np.arange(130), [9, *range(29, 130, 20)]))
    assert settled(table, "6 episodes are done after just 20 steps", "time_limit=20").account.terminations == 1
    assert settled(table, "time limit", "columns={'terminated': 'done'}").account.terminations == 7
    assert read(table, env_limit=20).account.truncations == 6


def test_the_observation_after_an_automatic_reset_is_not_taken_for_the_last():
    table = counting(6, next_obs_0=range(1, 7), next_obs_1=0.5, truncated=[0, 0, 1] * 2)
    assert lengths_in(settled(table, "resets by itself", "columns={'next_observation': None}")) == [2, 2]
    assert lengths_in(settled(table, "resets", "columns={'next_observation': ['next_obs_0', 'next_obs_1']}")) == [3, 3]


def test_rows_that_hold_the_action_before_their_observation_are_refused():
    table = counting(4, episode=[0, 0, 1, 1], action=[None, 0] * 2, reward=[None, 1] * 2)
    with pytest.raises(ConfigError, match="row 0 starts an episode with no action"):
        read(table)


def test_the_steps_that_a_vector_environment_spends_on_resets_are_refused():
    table = counting(24, terminated=[0, 0, 1, 0] * 6, reward=[1, 1, 1, 0] * 6)
    with pytest.raises(ConfigError, match="row 3: every row after an episode's end has a reward of 0"):
        read(table)
    table.loc[3::4, ["action", "reward"]] = np.nan
    assert lengths_in(read(table)) == [3] * 6


def test_an_hour_that_passes_midnight_is_not_sorted():
    table = counting(48, episode=np.arange(48) // 24, step=(np.arange(48) + 6) % 24)
    assert settled(table, "midnight", "columns={'step': None}").transitions.reward[:23].tolist() == list(range(23))


def test_an_unlabelled_total_is_no_step():
    table = counting(8, truncated=0)
    with pytest.raises(ConfigError, match="row 8 holds the sums"):
        read(pd.concat([table, table.sum().to_frame().T], ignore_index=True))


HOURS = pd.date_range("2026-01-31 12:00", periods=24, freq="h")


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%d.%m.%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y %H:%M",
        "%Y%m%d%H",
        "%d-%b-%y %H:%M:%S",
    ],
)
def test_times_sort_the_rows_however_they_are_written(form):
    table = counting(24, step=HOURS.strftime(form))[::-1]
    assert steps_of(saved(table.to_csv(index=False)), one_run=True).reward.tolist() == list(range(23))


def test_dates_are_dates():
    days = pd.date_range("2026-01-28", periods=8)
    assert lengths_in(read(counting(8, step=days.strftime("%Y%m%d").astype(int)), one_run=True)) == [7]
    table = counting(3, step=["01/02/2026", "02/02/2026", "01/03/2026"])
    logs = settled(table, "the day or the month", "date_format='%m/%d/%Y'", one_run=True, gaps="join")
    assert logs.transitions.reward.tolist() == [0, 2]


@pytest.mark.parametrize("steps", [pd.bdate_range("2026-01-05", periods=15), [x for x in range(21) if x % 7 < 5]])
def test_a_gap_that_may_be_the_calendar_is_asked_about(steps):
    table = counting(15, step=steps)
    assert lengths_in(settled(table, "row 5: step jumps", "gaps='join'", one_run=True)) == [14]
    assert lengths_in(settled(table, "first of 2 such places", "gaps='cut'", one_run=True)) == [4, 4, 4]


def test_a_repeated_time_is_named_among_rows_that_are_newest_first():
    table = counting(24, step=HOURS).iloc[[*range(23, 9, -1), *range(10, -1, -1)]]
    with pytest.raises(ConfigError, match="row 14, column step: its episode has this step twice, here and in row 13"):
        read(table, one_run=True)


def test_rows_out_of_order_are_noticed_without_a_step_column():
    table = counting(24, timestamp=HOURS)[::-1].reset_index(drop=True)
    logs = settled(table, "does not follow", "columns={'step': 'timestamp'}", one_run=True)
    assert logs.transitions.reward.tolist() == list(range(23))
    filtered = counting(9).drop(4)
    assert lengths_in(settled(filtered, "column index", "columns={'step': 'index'}", one_run=True)) == [3, 3]
    assert lengths_in(settled(counting(9, episode=[*"aaabbbaaa"]), "comes back", "gaps='cut'")) == [2, 2, 2]


@pytest.mark.parametrize(
    "times",
    [HOURS, HOURS.strftime("%d.%m.%Y %H:%M"), HOURS.strftime("%b %d, %Y %H:%M"), 1767225600 + 60 * np.arange(24)],
)
def test_a_time_is_known_by_its_content(times):
    table, step = counting(24, Zeit=times), "columns={'step': 'Zeit'}"
    logs = settled(table[::-1].reset_index(drop=True), "column Zeit", step, one_run=True)
    assert logs.transitions.reward.tolist() == list(range(23))
    holed = saved(table.drop([9, 10]).to_csv(index=False))
    assert lengths_in(settled(holed, "row 11, column Zeit", "gaps='cut'", one_run=True)) == [8, 12]
    with pytest.raises(DoubtError, match="row 8, column Zeit"):
        read(saved(table.iloc[[*range(6), *range(5, 24)]].to_csv(index=False)), one_run=True)


def test_dates_that_agree_with_the_rows_or_say_nothing_of_them_pass():
    rng, days = np.random.default_rng(0), pd.date_range("2026-02-01", periods=60, freq="h")
    uneven = days[0] + pd.to_timedelta(rng.integers(1, 900, 60).cumsum(), "min")
    for columns in (
        {"due": days[0] + pd.to_timedelta(rng.integers(30, size=60), "D"), "exported": "2026-03-01"},
        {"at": days.strftime("%d/%m/%Y %H:%M")},
        {"time": days.strftime("%H:%M")},
        {"Date": uneven.strftime("%Y-%m-%d"), "Time": uneven.strftime("%H:%M")},
    ):
        assert lengths_in(read(counting(60, **columns), one_run=True)) == [59]
    assert lengths_in(read(counting(60, at=uneven).set_axis(rng.permutation(60)), one_run=True)) == [59]


@pytest.mark.parametrize("clock", [{"Time": HOURS.strftime("%H:%M")}, {"hour": HOURS.hour}])
def test_a_date_and_a_time_of_day_make_one_step(clock):
    table = counting(24, Date=HOURS.strftime("%d.%m.%Y"), **clock)
    backwards, step = saved(table[::-1].to_csv(index=False)), f"columns={ {'step': ['Date', *clock]} }"
    assert settled(backwards, "does not follow", step, one_run=True).transitions.reward.tolist() == list(range(23))
    holed = saved(table.drop([4, 5]).to_csv(index=False))
    assert lengths_in(settled(holed, "row 6, columns Date", "gaps='cut'", one_run=True)) == [3, 17]


def test_the_hour_that_autumn_repeats_is_not_called_a_repeated_row():
    table = counting(9, step=pd.date_range("2026-10-25", periods=9, freq="h", tz="Europe/Berlin").tz_localize(None))
    assert lengths_in(
        settled(table, r"row 2\. If the clocks were put back", "columns={'step': None}", one_run=True)
    ) == [8]


@pytest.mark.parametrize("options", [{}, {"columns": {"step": "time"}}, {"columns": {"step": None}}])
def test_machines_that_take_turns_are_asked_about(options):
    table = counting(48, reactor=[*"AB"] * 24, time=HOURS.repeat(2), obs_0=np.random.default_rng(0).normal(size=48))
    with pytest.raises(DoubtError, match="'source': 'reactor'"):
        read(table, one_run=True, **options)
    assert steps_of(table, one_run=True, columns={"source": "reactor"}).reward[:23].tolist() == list(range(0, 46, 2))


def test_a_label_is_a_machine_where_the_observations_follow_it():
    rng = np.random.default_rng(0)
    labels, walks = rng.integers(3, size=300), rng.normal(size=(300, 3)).cumsum(0)
    mixed = counting(300, unit=labels, obs_0=walks[np.arange(300), labels], obs_1=labels * 9 + walks[:, 0])
    assert len(lengths_in(settled(mixed, "take turns", "columns={'source': 'unit'}", one_run=True))) == 3
    single = counting(300, obs_0=walks[:, 0], mode=labels, shift=[*"ABC"] * 100)
    assert lengths_in(read(single, one_run=True)) == [299]
    count = counting(300, obs_0=rng.normal(size=300), k=np.arange(300) % 10, done=np.arange(300) % 10 == 9)
    assert lengths_in(read(count)) == [10] * 30


def test_automatic_resets_are_noticed_in_labelled_and_parallel_episodes():
    rows = np.arange(36)
    for envs in (1, 2):
        episode, is_last = rows // (3 * envs) * envs + rows % envs, rows // envs % 3 == 2
        table = counting(36, episode=episode, next_obs_0=rows + envs, next_obs_1=0.5, truncated=is_last)
        assert lengths_in(settled(table, "resets by itself", "columns={'next_observation': None}")) == [2] * 12
        assert lengths_in(read(table.assign(next_obs_0=rows + envs + is_last / 2))) == [3] * 12


def test_the_kind_of_an_end_is_taken_from_other_columns_or_asked_about():
    ends, cuts = np.arange(12) % 3 == 2, np.arange(12) % 6 == 5
    reasons = np.where(cuts, "timeout", np.where(ends, "failure", ""))
    for logs in (
        read(counting(12, done=ends, timed_out=cuts)),
        read(counting(12, done=ends, end_reason=reasons)),
        settled(counting(12, done=ends, abgebrochen=cuts), "may mark", "columns={'truncated': 'abgebrochen'}"),
    ):
        assert (logs.account.terminations, logs.account.truncations) == (2, 2)
    table = counting(12, episode=np.arange(12) // 3)
    for logs in (
        read(table.assign(done=ends, success=cuts)),
        read(table.assign(not_done=~ends)),
        settled(table.assign(discount=0.99 * ~ends), "may mark", "columns={'continuing': 'discount'}"),
    ):
        assert (logs.account.terminations, logs.transitions.reward.tolist()) == (4, list(range(12)))
    assert (
        settled(table.assign(why=reasons), "why episodes end", "columns={'terminated': None}").account.truncations == 4
    )


@pytest.mark.parametrize("names", [("obs_T+", "obs_T-"), ("obs_T", "obs_t"), ("obs_a<", "obs_a>")])
def test_names_that_differ_only_in_a_sign_are_told_apart(names):
    table = counting(2, done=[0, 1]).rename(columns=dict(zip(("obs_0", "obs_1"), names, strict=True)))
    assert steps_of([table, table.assign(reward=7).iloc[:, ::-1]]).observation.tolist() == [[0, 0.5], [1, 0.5]] * 2


def test_a_row_of_empty_cells_within_an_episode_may_be_a_lost_step():
    head, *rows = counting(8, done=[0, 0, 0, 1] * 2).to_csv(index=False).splitlines()
    holed = saved("\n".join([head, *rows[:2], ",,,,", *rows[2:]]))
    assert lengths_in(settled(holed, "row 5: an empty row", "gaps='cut'")) == [1, 2, 4]
    assert lengths_in(settled(holed, "row 5: an empty row", "gaps='join'")) == [4, 4]
    for lines in ([*rows[:4], ",,,,", *rows[4:], ",,,,"], [*rows[:2], "", *rows[2:]], [f"{x}\n,,,," for x in rows]):
        assert lengths_in(read(saved("\n".join([head, *lines])))) == [4, 4]


def test_a_zip_archive_of_one_table_is_read():
    with zipfile.ZipFile("logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logs.csv", CLEAN)
    assert same(steps_of("logs.zip"), steps_of(EPISODES))


def test_the_reward_may_be_an_observation_too():
    assert steps_of(counting(2, done=1), columns={"observation": ["obs_1", "reward"]}).observation[1].tolist() == [
        0.5,
        1,
    ]


@pytest.mark.parametrize(("far", "length"), [(-9999, 1), (1e6, 1), (-999, 20), (-9999, 6)])
def test_a_reward_far_beyond_all_others_is_asked_about(far, length):
    rewards = np.where(np.arange(600) == 5, far, np.arange(600) % 2)
    table = counting(600, reward=rewards, terminated=np.arange(600) % length == length - 1)
    assert settled(table, "row 5, column reward: the reward", "outliers='keep'").transitions.reward[5] == far
    episode = {"observations": np.zeros((601, 2)), "actions": [0] * 600, "rewards": rewards, "terminated": True}
    assert settled([episode], r"rewards\[5\]", "outliers='keep'").transitions.reward[5] == far


@pytest.mark.parametrize(
    ("usual", "last", "every"), [(0, 1, 600), (0.3, -100, 600), (-0.1, 100, 600), (-1e-4, 1, 50), (-1, -100, 77)]
)
def test_ordinary_penalties_and_goals_pass(usual, last, every):
    rows = np.arange(1, 601)
    table = counting(600, reward=np.where(rows % every, usual, last), terminated=rows % 50 == 0)
    assert steps_of(table).reward == pytest.approx(table["reward"])


@pytest.mark.parametrize("scale", [1, 0.37])
def test_overlapping_tables_are_asked_about(scale):
    table = counting(60, obs_0=scale * np.arange(60), obs_1=1, episode=np.arange(60) // 6, done=np.arange(60) % 6 == 5)
    for parts in ([table[:42], table[30:]], [table[:33], table], [table, table.copy()]):
        logs = settled(parts, "steps in table 2 are also in table 1", "repeats='skip'")
        assert (logs.transitions.reward.tolist(), logs.transitions.terminated.sum()) == (list(range(60)), 10)


def test_an_environment_that_repeats_itself_is_no_overlap():
    rng = np.random.default_rng(0)

    def walks(count, first=0, noise=0.2):
        """Along a corridor, always from the same start."""
        rows = []
        for episode in range(first, first + count):
            place = 0
            while place < 6:
                move = -1 if rng.random() < noise else 1
                rows.append((episode, place, 0, move, -1, place + move == 6))
                place = max(place + move, 0)
        return pd.DataFrame(rows, columns=["episode", "obs_0", "obs_1", "action", "reward", "terminated"])

    for tables in (
        [walks(100), walks(100), walks(5)],
        [walks(30, noise=0), walks(30, 30, noise=0)],
        [walks(1, first) for first in range(30)],
    ):
        assert len(steps_of(tables).reward) == sum(map(len, tables))


def test_an_outlier_is_named_and_kept():
    table = counting(600, done=1, obs_1=np.random.default_rng(0).normal(size=600))
    assert not read(table).account.notes
    table.loc[77, "obs_1"] = 1e6
    logs = read(table)
    assert "row 77, column obs_1: 1e+06 is an outlier" in str(logs.account)
    assert logs.transitions.observation[77, 1] == 1e6
    table.loc[77, "obs_1"] = 3.4e38
    assert np.isfinite(steps_of(table).next_observation).all()


@pytest.mark.parametrize("space", [spaces.Box(0, np.inf), spaces.Box(-np.inf, np.inf), spaces.Box(0, 1e6)])
def test_an_action_that_the_agent_could_not_play_is_refused(space):
    episode = {"observations": np.zeros((3, 2)), "actions": [[50], [500]], "rewards": [0, 0], "terminated": True}
    for logs in (counting(2, done=1, action=[50, 500]), [episode]):
        with pytest.raises(ConfigError, match="cannot play 50, since"):
            read(logs, actions=space)


def test_every_kind_of_space_is_read_as_from_episodes():
    rest = spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3]), spaces.Box(0, 9, (2,), np.uint8)])
    given = {"seen": spaces.Dict(rest=rest, arm=spaces.Box(-1, 1)), "actions": spaces.MultiDiscrete([2, 3]), "stack": 3}
    given["seen"].seed(0)
    seen, masks = [given["seen"].sample() for _ in range(5)], [[1, 0, 1, 1, 1, 1]] * 5
    episode = {"observations": seen, "actions": [[0, 2], [1, 0]] * 2, "rewards": [1] * 4, "terminated": False}
    table = pd.DataFrame({"rest": [np.hstack(x["rest"]) for x in seen], "arm": [x["arm"] for x in seen], "mask": masks})
    table = table.join(pd.DataFrame({"action": episode["actions"], "reward": 1}))
    steps = steps_of([table, table], one_run=True, repeats="keep", **given)
    assert same(steps, steps_of([episode | {"action_masks": masks}] * 2, **given))
    frames = steps_of([episode], **given | {"stack": 1}).observation
    assert same(steps.observation[[1, 4]], frames[[[0, 0, 1], [0, 0, 0]]].reshape(2, -1))
    assert same(steps.next_observation[2], frames[1:].ravel())
    table.at[2, "rest"] = np.array([4, 0, 0, 0, 0])
    with pytest.raises(ConfigError, match=r"row 2, columns .*observation\['rest'\]\[0\] does not fit"):
        read(table, one_run=True, **given)


def test_the_columns_of_a_nested_dict_follow_its_keys():
    def seen_with(keys, names):
        space = spaces.Dict(arm=spaces.Dict(dict.fromkeys(keys, spaces.Box(-9, 9))))
        steps = steps_of(counting(2, done=1), seen=space, columns={"observation": {"arm": names}})
        return steps.observation[1].tolist()

    assert seen_with(["angle", "speed"], {"speed": "obs_1", "angle": "obs_0"}) == [1, 0.5]
    assert seen_with(["action_mask", "speed"], ["obs_0", "obs_1"]) == [1, 0.5]  # only the outermost is a mask
    with pytest.raises(ConfigError, match="must be a name or a list"):
        seen_with(["angle", "speed"], {"obs_0", "obs_1"})


def test_logs_past_the_room_are_refused_before_all_is_parsed(monkeypatch):
    monkeypatch.setattr("lzero_ext.logs.csv_text._CELLS_AT_ONCE", 600)
    file = saved(counting(5000, done=1).to_csv(index=False))
    with pytest.raises(ConfigError, match=r"at least 101 rows, but policy\.replay_buffer_size leaves room for 50"):
        read(file, room=Room(2**40, 50))
    for logs in (file, saved(gzip.compress(Path(file).read_bytes()), name="logs.gz"), counting(5000, done=1)):
        with pytest.raises(ConfigError, match=re.escape("MB of memory, but this process can use 0 MB")):
            read(logs, room=Room(10**5, None))


def test_a_long_episode_with_a_repeat_at_its_end_is_refused_at_once():
    table, start = counting(300_000, episode=0, step=[*range(299_999), 299_998]), time.process_time()
    with pytest.raises(ConfigError, match="row 299999, column step: its episode has this step twice"):
        read(table)
    assert time.process_time() - start < 2
