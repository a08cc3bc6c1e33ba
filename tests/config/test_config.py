import copy
import json
import warnings
from pathlib import Path

import pytest
from easydict import EasyDict
from helpers import quick_agent
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from lzero_ext import EfficientZeroAgent
from lzero_ext.config.files import parse_overrides
from lzero_ext.config.nested import flatten, unflatten
from lzero_ext.config.presets import RECIPES
from lzero_ext.config.resolve import resolve_settings
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError

WANTED = {"policy": {"learning_rate": 0.0003, "batch_size": 32, "optim_type": "Adam"}}
FILES = {
    "a.yaml": "policy:\n  learning_rate: 3e-4\n  batch_size: 032\n  optim_type: adam\nenv:\n",
    "b.YML": "# é\npolicy.learning_rate: 3.0E-4\npolicy: {batch_size: 3.2e1, optim_type: ADAM}\n",
    "case.yaml": "Policy:\n Learning_Rate: 3e-4 # why\n\n BATCH_SIZE: 32\n optim_type: Adam\n max_use: None\n"
    " model:\n  model_type: Auto\n cuda: TRUE\n",
    "c.json": '{\n\t"policy": {"learning_rate": 3e-4, "batch_size": 32, "optim_type": "Adam"}\n}\n',
    "d.toml": '[policy]\nlearning_rate = 3e-4\nbatch_size = 32\noptim_type = "Adam"\n',
    "e.py": "exp_config = {\n\t'policy': {'learning_rate': 3e-4, 'batch_size': 32, 'optim_type': 'Adam'}\n}\n",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(name, encoding, newline):
    Path(name).write_text(FILES[name], encoding, newline=newline)
    assert resolve_settings(name) == resolve_settings(WANTED)


@pytest.mark.parametrize("name", ["a.yaml", "a.json", "a.toml", "a.py"])
def test_a_file_in_a_code_page_is_refused_by_line(name):
    Path(name).write_text("\n# é\n", "cp1252")
    with pytest.raises(ConfigError, match="line 2 is not UTF-8; save the file as UTF-8"):
        resolve_settings(name)


@pytest.mark.parametrize("text", ["log:\n\twandb: no", "\nseed:\t1", "\nseed: 1\t# why", "seed: 1\n\t\n"])
def test_a_tab_in_yaml_is_refused_by_line(text):
    Path("a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=r"(?s)line 2.*no tab here; use spaces"):
        resolve_settings("a.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[yes, On, TRUE, no, OFF, False]", [True] * 3 + [False] * 3),
        ("['no', y, n, north, only]", ["no", "y", "n", "north", "only"]),
        ("[032, 08, 0x20, 1_000, 3e-4, 1:30, null]", [32, 8, 32, 1000, 0.0003, "1:30", None]),
        ("[&a {x: 1, y: 2}, {<<: *a, y: 3}]", [{"x": 1, "y": 2}, {"x": 1, "y": 3}]),
    ],
)
def test_an_environment_gets_its_arguments_as_they_were_meant(text, value):
    Path("a.yaml").write_text(f"env:\n  kwargs:\n    given: {text}\n")
    for cfg in ("a.yaml", parse_overrides([f"env.kwargs.given={text}"])):
        assert repr(resolve_settings(cfg).env.kwargs["given"]) == repr(value)  # == would take 1 for True


def test_other_users_of_the_yaml_library_are_left_alone():
    assert parse_overrides(["a=no"]) == {"a": False}
    assert YAML(typ="safe", pure=True).load("no") == "no"


def alias_bomb(form):
    levels = (f"a{i}: &a{i} " + form.format(", ".join([f"*a{i - 1}"] * 9)) for i in range(1, 30))
    return "\n".join(["a0: &a0 {x: 1}", *levels])


def test_an_environments_own_arguments_keep_their_case_and_their_tabs():
    Path("a.yaml").write_text('ENV:\n  Kwargs: {Size: "a\tb"}\nEnv.KWARGS.maxSpeed: 2\n')
    assert resolve_settings("a.yaml").env.kwargs == {"Size": "a\tb", "maxSpeed": 2}


@given(
    rate=st.floats(1e-9, 10),
    notation=st.sampled_from(["{!r}", "{:.17e}", "{:.17E}"]),
    indent=st.sampled_from([" ", "  ", "    "]),
    gap=st.sampled_from([" ", "  "]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_every_way_of_saving_gives_the_same_settings(rate, notation, indent, gap, case, encoding, newline):
    lines = ["policy:", f"{indent}model:", f"{indent * 2}model_type:{gap}mlp", f"{indent}learning_rate:{gap}"]
    Path("a.yaml").write_text(case("\n".join(lines)) + notation.format(rate) + gap, encoding, newline=newline)
    wanted = {"policy": {"learning_rate": rate, "model": {"model_type": "mlp"}}}
    assert resolve_settings("a.yaml") == resolve_settings(wanted)


PIECES = ["policy", "seed", "env", "kwargs", "1", "3e-4", "2020-13-45", "&a", "*a", "<<", "!!set", "!!int", "? ", ": "]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(st.lists(st.sampled_from([*PIECES, *"\n\t :=.,-[]{}\"'#é\0"])), st.sampled_from(["a.yaml", "a.json", "a.toml"]))
def test_any_text_gives_settings_or_a_config_error(pieces, name):
    Path(name).write_text("".join(pieces), "utf-8")
    try:
        assert isinstance(resolve_settings(name), Settings)
    except ConfigError as error:
        message = str(error)
        assert any(word in message.lower() for word in (name, "setting", "policy", "seed", "env", "config"))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "seed: 1\nseed: 2", "appears twice"),
        ("a.json", '{"seed": 1, "seed": 2}', "appears twice"),
        ("a.yaml", "policy.batch_size: 8\npolicy: {batch_size: 16}", "given twice"),
        ("a.yaml", "policy:\n    model:\n\tbatch_size: 8", r"(?s)line 3.*no tab here; use spaces"),
        ("a.yaml", "policy: {<<: {td_steps: 1}, batch_size: 8, batch_size: 16}", "appears twice"),
        ("a.yaml", "seed: !!bool maybe", "malformed"),
        ("a.yaml", "%YAML 1.3\n---\nseed: 1", "malformed"),
        ("a.yaml", "Seed: 1\nseed: 2", "given twice"),
        ("a.yaml", "seed: 1:30", "seed cannot be '1:30'"),
        ("a.yaml", "# " + "x" * 300_000, "larger than 256 KB"),
        ("a.yaml", "[" * 50_000, "nested too deeply"),
        ("a.toml", "a." * 100_000 + "a = 1", "nested too deeply"),
        ("a.json", json.dumps({f"key{i}": 1 for i in range(10_000)}), "9,990 more unknown"),
        ("a.json", json.dumps({"env.kwargs." + "a." * 5000: 1}), "levels deep"),
        ("a.yaml", "policy: {latent_state_dim: 8}", "nearest is policy.model.latent_state_dim"),
        ("a.yaml", "policy: 3", "is a section"),
        ("a.yaml", "policy: {num_simulations: yes}", "not a switch"),
        ("a.yaml", "policy: {learning_rate: .nan}", "finite"),
        ("a.yaml", "- 1", "key: value"),
        ("a.yaml", "preset: papr", "Choose one of: atari-paper, classic, lightzero, muzero, paper"),
        ("a.yaml", "seed: !!python/object/apply:os.getpid []", "constructor"),
        ("a.yaml", "env: {env_id: 'this:Env-v0'}", "would import a module"),
        ("a.yaml", alias_bomb("[{}]"), "aliases written out"),
        ("a.yaml", alias_bomb("{{<<: [{}]}}"), "aliases written out"),
        ("a.yaml", "a: &a [*a]", "aliases written out"),
        ("a.json", "[" * 50_000, "nested too deeply"),
        ("a.yaml", "ray: {address: '127.0.0.1:1'}", "Give the address yourself"),
        ("a.ini", "seed = 1", "must end in"),
        ("a.py", "import os\nexp_config = {}", "line 1 holds code"),
        ("a.py", "exp_config = {'seed':\n print(1)}", "line 2 holds code"),
        ("a.py", "exp_config = {'seed': 1,", "cut off"),
        ("a.py", "config = {}", "no `exp_config"),
        pytest.param("a.py", "exp_config = " + "-" * 100_000 + "1", "nested too deeply", id="deep.py"),
    ],
    ids=lambda value: value[:30],
)
def test_unclear_files_are_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        resolve_settings(name)


def test_layers_merge_deeply_and_nothing_is_mutated():
    cfg = EasyDict(
        main_config={"seed": 5, "preset": "paper", "policy": {"td_steps": 3}},
        create_config={"env_manager": {"type": "subprocess"}},
    )
    before = copy.deepcopy(cfg)
    settings = resolve_settings(cfg, {"env.env_id": "CartPole-v0", "seed": 7})
    assert (settings.seed, settings.env.manager.type, settings.policy.td_steps) == (7, "subprocess", 3)
    assert settings.policy.search == "puct"
    assert settings.env.env_id == "CartPole-v0"
    assert resolve_settings({}, {"env.env_id": "CartPole-v0"}).max_env_step == 5000  # from the environment's preset
    assert cfg == before
    assert resolve_settings(cfg).seed == 5


@pytest.mark.parametrize("name", ["a.yaml", "a.toml"])
def test_an_empty_file_is_reported(name):
    Path(name).touch()
    with pytest.warns(UserWarning, match="is empty"):
        assert resolve_settings(name) == Settings()


def test_two_environment_ids_are_refused():
    with pytest.raises(ConfigError, match="Keep one"):
        resolve_settings({"env": {"env_id": "CartPole-v0"}}, {"env.env_id": "CartPole-v1"})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"policy.priority_prob_alpha": 0.3}, "priority_prob_alpha has no effect, because policy.use_priority is off"),
        ({"policy.eps.start": 0.3}, "eps.start has no effect"),
        ({"policy.replay_ratio": 1, "policy.update_per_collect": 3}, "replay_ratio has no effect"),
        ({"policy.num_unroll_steps": 2, "policy.use_value_prefix": True}, "never trained"),
        ({"env.import_names": ["this"]}, "no effect here: env.import_names"),
    ],
)
def test_a_setting_without_effect_is_reported(values, message):
    with pytest.warns(UserWarning, match=message):
        resolve_settings(unflatten(values))


@pytest.mark.parametrize("recipe", [None, *RECIPES])
@pytest.mark.parametrize("env_id", EfficientZeroAgent.supported_env_list)
def test_presets_are_valid_and_quiet(env_id, recipe):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert resolve_settings({"preset": recipe}, {"env.env_id": env_id}).env.env_id == env_id


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_an_agents_cfg_builds_the_same_agent(manager):
    first = quick_agent(values={"env.manager.type": manager}, seed=3)
    with pytest.warns(UserWarning, match="DI-engine have no effect"):
        second = EfficientZeroAgent(cfg=first.cfg)
    assert (second.cfg.policy, second.cfg.env, second.seed) == (first.cfg.policy, first.cfg.env, 3)


def test_overrides():
    texts = [
        "policy.learning_rate=3e-4",
        "policy.model.value_head_hidden_channels=[8, 8]",
        "env.kwargs.g=1e1",
        "exp_name=a=b",
    ]
    settings = resolve_settings(parse_overrides(texts))
    assert (settings.policy.learning_rate, settings.policy.model.value_head_hidden_channels) == (3e-4, (8, 8))
    assert (settings.env.kwargs, settings.exp_name) == ({"g": 10.0}, "a=b")
    with pytest.raises(ConfigError, match="Write it like"):
        parse_overrides(["policy.batch_size"])


@given(
    st.sampled_from(sorted(flatten(Settings().model_dump()))),
    st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5), st.lists, max_leaves=3),
)
def test_any_value_is_taken_or_refused_by_name(key, value):
    try:
        resolve_settings(unflatten({key: value}), report_idle=False)
        refusal = key
    except ConfigError as error:
        refusal = str(error)
    assert key.split(".")[-1] in refusal
