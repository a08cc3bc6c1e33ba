"""The encoder and the recipe for images of at least 32×32."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import quick_agent, weights_of
from toys import Match

from lzero_ext import EfficientZeroAgent
from lzero_ext.algorithm.context import Observations
from lzero_ext.config.settings import ModelSettings
from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.fast.precision import coarse_convolutions
from lzero_ext.model.image_inputs import ImageInputs
from lzero_ext.model.patches import as_patches
from lzero_ext.model.screen_tower import Locator, ScreenTower, _window

SCREEN = spaces.Box(0, 255, (32, 36, 3), np.uint8, seed=0)
CUES = [SCREEN.sample(), SCREEN.sample()]


@pytest.mark.parametrize("shape", [(48, 52), (48, 52, 3), (3, 48, 52)])
def test_the_kernel_shifts_and_cuts_a_stack_as_torch_does(shape):
    codec = ObservationCodec(spaces.Box(0, 255, shape, np.uint8), "auto")
    inputs = ImageInputs(ModelSettings(observation_shape=shape, images=codec.images, frame_stack_num=2), ["shift"])
    frames = np.random.default_rng(0).integers(256, size=(12, 2 * codec.size), dtype=np.uint8)
    inputs.observe(frames)
    torch.manual_seed(0)
    found = inputs.screen(torch.from_numpy(frames), 0, 4, augments=True)
    torch.manual_seed(0)
    expected = as_patches(inputs.image(torch.from_numpy(frames), 0, True), codec.images[0].shape, (4, 4), (0, 0))
    torch.testing.assert_close(found, expected)
    assert not torch.equal(found, inputs.screen(torch.from_numpy(frames), 0, 4, augments=False))


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_the_quicker_convolutions_of_an_update_are_near_those_of_acting(has_bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)  # torch can emulate it
    torch.manual_seed(0)
    (image,) = ObservationCodec(SCREEN, "auto").images
    tower = ScreenTower(image, ModelSettings(action_space_size=2, screen_encoder="pooled"))
    patches, found = torch.randn(4, 8, 9, 48), []
    for is_coarse in (False, True):
        with coarse_convolutions(is_coarse):
            features = tower(patches)
        found.append((features, *torch.autograd.grad(features.square().sum(), tower.stages[0].weight)))
    for exact, coarse in zip(*found, strict=True):
        assert 0 < (coarse - exact).norm() / exact.norm() < (0.2 if has_bfloat16 else 1e-4)


def test_the_locator_finds_the_thing_that_the_actions_move():
    torch.manual_seed(0)
    locator, rows = Locator(4, 2, [8, 8], ModelSettings(action_space_size=2)), torch.arange(64)
    optimiser = torch.optim.Adam(locator.parameters(), 0.01)
    for _ in range(200):
        patches, (moves, places) = (
            torch.zeros(64, 8, 8, 4),
            (torch.randint(2, (2, 64)), torch.randint(1, 7, (2, 2, 64))),
        )
        for thing, (move, (row, column)) in enumerate(zip(moves, places, strict=True)):
            patches[rows, row, column, 2 + thing] = patches[rows, row, column + 2 * move - 1, thing] = 3
        optimiser.zero_grad()
        locator.loss(patches, torch.eye(2)[moves[1]]).mean().backward()
        optimiser.step()
    assert ((torch.stack(locator(patches)) - places[1]).abs() <= 1).all(0).float().mean() > 0.9


def test_the_window_is_a_slice_of_the_padded_map():
    cells, (rows, columns) = torch.randn(3, 8, 9, 2), torch.tensor([[0, 4, 7], [8, 3, 0]])
    padded = torch.nn.functional.pad(cells, (0, 0, 5, 5, 5, 5))
    expected = torch.stack(
        [x[row : row + 11, column : column + 11] for x, row, column in zip(padded, rows, columns, strict=True)]
    )
    assert _window(cells, rows, columns).equal(expected.flatten(1, 2))


def test_continuous_actions_keep_their_exploration_and_their_q_heads():
    amounts = spaces.Box(-1, 1, (1,))
    plain, choices, on_screen = (
        quick_agent(lambda arguments=arguments: Match(*arguments)).cfg.policy
        for arguments in ((None, None, amounts), (SCREEN, CUES), (SCREEN, CUES, amounts))
    )
    assert on_screen.fixed_temperature_value == plain.fixed_temperature_value != choices.fixed_temperature_value
    assert on_screen.model.q_head_hidden_channels == plain.model.q_head_hidden_channels
    assert on_screen.model.screen_encoder == "pooled"


def test_a_screen_is_learnt_and_its_run_resumes_exactly():
    def env():
        return Match(SCREEN, CUES)

    whole, broken = (quick_agent(env, {"policy.model.num_channels": 16, "policy.batch_size": 8}) for _ in range(2))
    whole.train(400)
    broken.train(360)
    resumed = EfficientZeroAgent.resume(broken.exp_name, env=env)
    resumed.train(40)
    assert weights_of(whole).equal(weights_of(resumed))
    assert whole.batch_evaluate(20).eval_value == 1


@pytest.mark.parametrize("by_target", [True, False])
def test_the_target_network_can_be_the_one_that_collects(by_target):
    agent = quick_agent(Match, {"policy.explore_with_target": by_target})
    with torch.no_grad():
        for network, favourite in ((agent.policy.learner.target, 1), (agent.policy.network, 0)):
            for head in network.model.q_heads.heads:
                head[-1].bias[1 + favourite] = 10
    seen = Observations(np.zeros((50, 2), np.float32), np.ones((50, 2), bool))
    assert set(agent.policy.explore(seen, temperature=0).action) == {int(by_target)}
