from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from helpers import episode, quick_agent, settings_with, weights_of
from hypothesis import given
from hypothesis import strategies as st
from toys import Drift, Match, OwnModel, Pushed, Spot, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.config.settings import ModelSettings
from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.errors import EnvError
from lzero_ext.model.history import History, Running
from lzero_ext.model.image_inputs import ImageInputs
from lzero_ext.model.motion_head import MotionHead
from lzero_ext.replay import ReplayBuffer
from lzero_ext.search import LatentWorld

SMALL = {"policy.model.num_channels": 8, "policy.num_unroll_steps": 1}
SMALL |= {"policy.lstm_horizon_len": 1, "policy.batch_size": 32, "policy.reanalyze_batch_size": 64}


def box(*shape, high=255, dtype=np.uint8, low=0):
    return spaces.Box(low, high, shape, dtype)


def inputs_for(space, augmentation=(), layout="auto", **settings):
    codec = ObservationCodec(space, "auto", layout)
    sizes = ModelSettings(observation_shape=codec.shape, images=codec.images, **settings)
    return codec, ImageInputs(sizes, augmentation).eval()


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("space", "said"),
    [
        (box(7, 7, 3, high=10), "7×7 with 3 channels (channels last), stored as uint8"),
        (box(3, 7, 7), "7×7 with 3 channels (channels first)"),
        (box(20, 7, 7), "7×7 with 20 channels (channels first)"),
        (box(7, 7, 20, dtype=np.int64), "7×7 with 20 channels (channels last), stored as uint8"),
        (box(10, 10, 10, high=1, dtype=bool), "10×10 with 10 channels (channels last)"),
        (box(84, 84), "84×84 with 1 channel (no channel axis)"),
        (box(1, 84, 84), "84×84 with 1 channel (channels first)"),
        (box(60, 80, 3), "60×80 with 3 channels (channels last)"),
        (box(4, 20, 20, 3), "20×20 with 12 channels (stacked frames, channels last"),
        (box(4, 3, 20, 20), "20×20 with 12 channels (stacked frames, channels first"),
        (
            box(3, 60, 80, high=1, dtype=np.float32),
            "3 channels (channels first), stored as 256 levels of uint8",
        ),
        (box(32, 32, low=-1, high=1, dtype=np.float32), "stored as float32"),
        (box(8, 8, high=4096, dtype=np.int32), "stored as float32"),
    ],
)
def test_the_layout_is_told_from_the_space_and_reported(space, said, caplog):
    assert quick_agent(lambda: Match(space, [space.sample()] * 2), SMALL).train(48).updates
    assert said in caplog.text
    assert "centred on each pixel's running mean" in caplog.text


@pytest.mark.parametrize("space", [box(4, 4), box(5, 5, 5, 5), box(3, 3, 2), box(8, 8, dtype=np.float32), box(128)])
def test_tables_and_boards_are_not_taken_for_images(space):
    assert ObservationCodec(space, "auto").images == ()


@pytest.mark.parametrize(
    ("shape", "layout", "to_channels_first"),
    [
        ((6, 9, 3), "auto", lambda x: x.transpose(0, 3, 1, 2)),
        ((3, 6, 9), "auto", lambda x: x),
        ((6, 9), "auto", lambda x: x[:, None]),
        ((7, 7, 7), "channels_first", lambda x: x),
        ((2, 6, 9, 3), "auto", lambda x: x.transpose(0, 1, 4, 2, 3).reshape(-1, 6, 6, 9)),
        ((2, 3, 6, 9), "auto", lambda x: x.reshape(-1, 6, 6, 9)),
    ],
)
@pytest.mark.parametrize("normalise", [True, False])
def test_stacked_frames_reach_the_convolutions_pixel_for_pixel(shape, layout, to_channels_first, normalise):
    space = spaces.Dict(speed=box(2, dtype=np.float32), view=box(*shape, high=200))
    codec, inputs = inputs_for(space, layout=layout, frame_stack_num=2, normalize_observations=normalise)
    space.seed(0)
    seen, stack = [space.sample() for _ in range(9)], Running(History(2))
    frames = np.concatenate([stack.add(codec.encode(observation)[None]) for observation in seen])
    inputs.observe(frames)
    (image,), numbers = inputs(torch.from_numpy(frames[-1:]))

    views, speeds = to_channels_first(np.float64([o["view"] for o in seen])), np.array([o["speed"] for o in seen])
    if normalise:
        views = (views - views.mean(0)) / np.sqrt(views.var(0).mean((1, 2), keepdims=True))
        speeds = (speeds - speeds.mean(0)) / speeds.std(0)
    np.testing.assert_allclose(image[0], np.concatenate(views[-2:]) / (1 if normalise else 200), atol=1e-5)
    np.testing.assert_allclose(numbers[0], speeds[-2:].ravel(), atol=1e-5)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("space", "is_compiled"),
    [
        (box(48, 48), True),
        (box(3, 32, 40), True),
        (box(37, 34, 3), True),
        (box(20, 11, 2), True),
        (
            spaces.Dict(near=box(32, 32, 3), far=box(32, 32, low=-1, high=1, dtype="f4"), map=box(6, 6, 2), v=box(3)),
            True,
        ),
        (box(210, 160), False),
    ],
)
def test_compiled_convolutions_give_torchs_values(space, is_compiled):
    space.seed(0)
    values = {
        "policy.model.frame_stack_num": 2,
        "policy.model.screen_encoder": "plain",
        "policy.use_augmentation": False,
    }
    agent = quick_agent(lambda: Match(space, [space.sample(), space.sample()]), SMALL | values)
    agent.train(60)
    network, stored = agent.policy.network, agent.replay.sample(40).observations[0]
    assert network.compiles_pictures == is_compiled
    assert network.why_not_compiled() is None
    latents = LatentWorld(network).root(torch.from_numpy(stored)).state[0]
    assert latents.std(0).mean() > 0.01  # a hundred times the tolerance below
    start = 1 + network.actions.policy_size
    np.testing.assert_allclose(
        LatentWorld(network).roots(stored)[:, start : start + latents.shape[1]], latents, atol=1e-4
    )


def test_augmentation_shifts_and_scales_whole_stacks_in_training_alone():
    _, inputs = inputs_for(box(48, 48), ("shift", "intensity"), frame_stack_num=2, normalize_observations=False)
    frames = torch.zeros(600, 2, 48, 48, dtype=torch.uint8)
    frames[:, :, 20, 30] = 255
    assert inputs(frames.flatten(1))[0][0].equal(frames / 255)
    torch.manual_seed(0)
    (shown,), _ = inputs.train()(frames.flatten(1))
    assert shown[:, 0].equal(shown[:, 1])
    assert {tuple(place) for place in shown[:, 0].nonzero()[:, 1:].tolist()} == {
        (y, x) for y in range(18, 23) for x in range(28, 33)
    }
    gains = shown[:, 0].sum((1, 2))
    assert (float(gains.min()), float(gains.max()), float(gains.std())) == pytest.approx((0.9, 1.1, 0.048), abs=0.004)


@pytest.mark.parametrize("spatial", [False, True])
def test_a_small_grid_is_neither_downsampled_nor_shifted(spatial):
    values = {"policy.model.spatial_latent": True} if spatial else {"policy.model.sliding_filters": False}
    model = quick_agent(Spot, values | {"policy.use_augmentation": True}).policy.network.model
    sides = set()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda module, inputs, output: sides.add(output.shape[2:]))
    frames = torch.randint(10, (50, 7 * 7 * 3), dtype=torch.uint8)
    model.initial_inference(frames)
    assert sides == {(7, 7)}
    _, inputs = inputs_for(box(7, 7, 3), ("shift",))
    assert inputs.train()(frames)[0][0].equal(inputs.eval()(frames)[0][0])


@given(st.lists(st.tuples(st.integers(0, 1), st.booleans()), min_size=4, max_size=150), st.integers(2, 5))
def test_the_buffer_rebuilds_every_stack_from_single_frames(steps, length):
    settings = settings_with(size=1, model={"frame_stack_num": length}, replay_buffer_size=40, batch_size=2)
    buffer, stacks, serials, shown = ReplayBuffer(settings), [Running(History(length)) for _ in "ab"], [0, 0], {}
    current = [stack.add(np.float32([[1000 * env_id]]))[0] for env_id, stack in enumerate(stacks)]
    for env_id, ends in steps:
        before = current[env_id]
        after = stacks[env_id].add(before[None, -1:] + 1)[0]
        step = episode([0], "terminated" if ends else None, env_id, serials[env_id])
        buffer.push(step._replace(observation=before[None], next_observation=after[None]))
        shown |= {before[-1]: before, after[-1]: after}
        current[env_id], serials[env_id] = (
            stacks[env_id].add(after[None, -1:] + 1, True)[0] if ends else after,
            serials[env_id] + 1,
        )
    positions, batch = buffer.stalest(40), buffer.sample(min(4, len(buffer)), np.random.default_rng(0))
    held = set(positions.observations[:, -1]) | set(batch.observations[..., -1].ravel())
    for stack in (*positions.observations, *batch.observations.reshape(-1, length)):
        if buffer.statistics(0).bytes_used < 40 * buffer._slot_bytes or set(shown[stack[-1]]) <= held:
            assert stack.tolist() == shown[stack[-1]].tolist()
        else:  # the ring has overwritten its start, and the oldest frame that is left stands in
            assert stack.tolist() == np.maximum(shown[stack[-1]], stack[0]).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "values"),
    [
        (Spot, {}),
        pytest.param(
            lambda: Spot((3, 32, 40), (1, 2), 1, np.float32), {"policy.use_augmentation": True}, marks=pytest.mark.slow
        ),
        pytest.param(
            lambda: Spot((12, 12), high=255),
            {"policy.model.spatial_latent": True, "policy.num_simulations": 2},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["grid", "colour floats, augmented", "spatial latent"],
)
def test_a_pixel_task_is_learnt(make, values):
    agent = quick_agent(make, SMALL | values)
    agent.train(1600)
    assert quick_agent(make, values, policy_state_dict=agent.exp_name).batch_evaluate(40).eval_value >= 0.95


@pytest.mark.slow
def test_motion_is_learnt_from_a_stack_and_act_keeps_one():
    agent = quick_agent(Drift, SMALL | {"policy.model.frame_stack_num": 2})
    agent.train(3200)
    assert agent.batch_evaluate(20).eval_value == 4
    env = agent.make_env()
    for seed in range(6):
        observation, total = env.reset(seed=seed)[0], 0
        for step in range(5):
            observation, reward, *_ = env.step(agent.act(observation, new_episode=step == 0))
            total += reward
        assert total == 4


@pytest.mark.mostly_slow
@pytest.mark.parametrize("spatial", [False, True])
def test_images_inside_a_dict_train_and_the_order_of_keys_changes_nothing(spatial):
    parts = {"map": box(32, 32, low=-1, high=1, dtype=np.float32), "grid": box(5, 5, 5, 5), "flag": spaces.Discrete(3)}
    parts["inner"] = spaces.Dict(eye=box(9, 7, 3))
    cues = [spaces.Dict(parts, seed=seed).sample() for seed in range(2)]
    agents = [
        quick_agent(partial(Match, spaces.Dict(order), cues), SMALL | {"policy.model.spatial_latent": spatial})
        for order in (list(parts.items()), list(parts.items())[::-1])
    ]
    assert [agent.train(60).updates for agent in agents] == [5 if spatial else 10] * 2
    assert len(agents[0].cfg.policy.model.images) == 2
    assert weights_of(agents[0]).equal(weights_of(agents[1]))


@pytest.mark.parametrize(("value", "message"), [(1.5, "past its bounds"), (np.nan, "NaN")])
def test_a_float_image_that_bytes_cannot_hold_is_an_error(value, message):
    space = box(8, 8, 3, high=1, dtype=np.float32)
    with pytest.raises(EnvError, match=message):
        quick_agent(lambda: Match(space, [np.full(space.shape, value, np.float32)] * 2)).train(4)


def test_vectors_can_be_stacked_too():
    agent = EfficientZeroAgent("CartPole-v1", cfg={"policy": {"model": {"frame_stack_num": 3}}})
    assert agent.train(240).updates == 20
    assert gymnasium.make("CartPole-v1").action_space.contains(agent.act([0, 0, 0, 0]))


@pytest.mark.parametrize("stack", [1, 2])
def test_the_motion_loss_is_about_the_cells_that_changed(stack):
    codec = ObservationCodec(box(47, 20, 3), "auto")
    head = MotionHead(ModelSettings(observation_shape=codec.shape, images=codec.images, frame_stack_num=stack))
    frames = np.zeros((4, 47, 20, 3), np.uint8)
    frames[1:, 0, 0, 0], frames[2:, 46, 5, 2], frames[3:, 9, 9, 1] = 1, 200, 7
    stacks = torch.tensor(np.stack([frames[k + 1 - stack : k + 1].ravel() for k in (1, 2, 3)]))[:, None]
    head(torch.zeros(3, 1, 64), stacks, torch.tensor([[1.0], [0.0]]), torch.ones(1)).backward()
    # Cells are two pixels tall. The last change is masked, and the first is seen only in a stack.
    assert (head.linear.bias.grad.view(24, 20) < 0).nonzero().tolist() == [[0, 0], [23, 5]][2 - stack :]


@pytest.mark.slow
def test_a_users_model_gets_images_as_they_are():
    with pytest.warns(UserWarning, match="model_type has no effect"):
        agent = quick_agent(Spot, {"policy.model.model_type": "conv"}, model=OwnModel(7 * 7 * 3, 2))
    seen = set()
    agent.policy.network.model.network.encoder.register_forward_pre_hook(
        lambda _, inputs: seen.add(inputs[0].shape[1:])
    )
    assert agent.train(48).updates
    assert seen == {(7, 7, 3)}


def test_sliding_filters_find_the_same_in_a_pair_of_things_wherever_it_is_along_a_row():
    space = box(5, 9, 2, high=1)
    agent = quick_agent(lambda: Match(space, [space.sample()] * 2), {"policy.model.sliding_filters": True})
    (slides,) = agent.policy.network.model.encoder.towers
    torch.nn.init.zeros_(slides.filters[0].bias)
    with torch.no_grad():
        slides.filters[0].weight[..., :5] = slides.filters[0].weight[..., -5:] = 0  # their reach then ends inside
    grids = torch.zeros(3, 2, 5, 9)
    for grid, (ball, paddle) in zip(grids, [(3, 4), (4, 5), (4, 3)], strict=True):
        grid[0, 0, ball] = grid[1, 4, paddle] = 1
    pair, moved, mirrored = slides(grids).detach()[:, :32]
    assert torch.allclose(pair, moved, atol=1e-5)
    assert not torch.allclose(pair, mirrored, atol=1e-3)
    assert "fused search and fused updates" in agent.policy.describe()


@pytest.mark.parametrize(("lone", "crowd", "quieter"), [(1, 1, 6), (255, 255, 6), (1, 3, 1)])
def test_a_plane_of_flags_is_as_much_quieter_as_it_holds_more_things(lone, crowd, quieter):
    cues = np.zeros((2, 6, 6, 3), np.uint8)
    cues[0, 0, 0, 0] = cues[1, 0, 1, 0] = lone
    cues[0, 2, :, 1] = cues[1, 3, :, 1] = crowd
    inputs = quick_agent(lambda: Match(box(6, 6, 3), list(cues))).policy.network.model.encoder.inputs
    inputs.observe(cues.reshape(2, -1))
    std = np.sqrt(cues.var(0).mean((0, 1)))
    expected = [1 / std[0], 1 / std[1] / quieter, 0]
    assert inputs.normalisers[0].inverse_std.view(-1, 3)[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("task", [pytest.param(Steady, marks=pytest.mark.slow), Pushed])
def test_the_spatial_model_trains_q_heads_if_it_is_given_some(task):
    screen = spaces.Box(0, 255, (12, 12, 3), np.uint8)
    values = {"policy.model.spatial_latent": True, "policy.model.num_q_heads": 2, "policy.model.num_channels": 4}
    env = lambda: TransformObservation(task(), lambda _: screen.sample(), screen)  # noqa: E731
    agent = quick_agent(env, values | {"policy.random_collect_steps": 20})
    agent.train(32)
    assert all(head[-1].weight.any() for head in agent.policy.network.model.q_heads.heads)
    assert task.action_space.contains(agent.act(screen.sample()))
