import pytest
import torch
from agreement import PIXELS, assert_same_updates, both_learners
from helpers import curves_of, learnt_by, quick_agent, same, weights_of

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import ConfigError
from lzero_ext.model import StateModel


def uses_everything(unroll):
    """With operations that have no kernel."""
    chosen = unroll.policy_logits[:-1].gather(2, unroll.batch.actions[..., None]).sin().mean()
    scalars = (unroll.values - unroll.batch.values).atan().mean() + unroll.value_prefixes.cos().mean()
    return chosen + scalars + unroll.latents.flatten(0, 1).std(0).mean() * unroll.batch.observations.float().mean()


@pytest.mark.parametrize("case", [{}, PIXELS])
def test_the_fused_update_agrees_with_autograd(case):
    found = assert_same_updates(*both_learners(extra_loss=uses_everything, grad_clip_value=1e9, **case))
    others = found["policy_loss"] + found["value_loss"] + found["value_prefix_loss"] + 2 * found["consistency_loss"]
    assert found["total_loss"] == pytest.approx(others + 3 * found["motion_loss"] + found["extra_loss"], rel=1e-5)


def test_it_is_called_once_in_each_update_is_logged_and_is_learnt_from():
    seen = []

    def shrink(unroll):
        seen.append(unroll.latents.detach())
        return 20 * unroll.latents.square().mean()

    agent = quick_agent(values={"log.interval": 200}, extra_loss=shrink)
    assert agent.policy.describe() == "on cpu, with fused search and fused updates"
    assert agent.train(800).updates == len(seen)
    assert seen[0].shape == (agent.cfg.policy.num_unroll_steps + 1, 16, agent.cfg.policy.model.latent_state_dim)
    curve = curves_of(agent)["train/extra_loss"]
    assert curve[200] == pytest.approx(20 * torch.stack(seen[:80]).square().mean().item(), rel=1e-4)
    assert curve[800] < 0.7 * curve[200]


def test_it_trains_layers_that_are_added_to_the_model_and_may_read_any_weight():
    model = StateModel(4, 2)
    model.decoder = torch.nn.Linear(64, 4)

    def reconstruction(unroll):
        errors = model.decoder(unroll.latents[0]) - unroll.batch.observations[0]
        return errors.square().mean() + 1e-4 * model.value_head.layers[0].weight.abs().sum()

    agent = quick_agent(values={"log.interval": 200}, model=model, extra_loss=reconstruction)
    agent.train(800)
    curve = curves_of(agent)["train/extra_loss"]
    assert curve[800] < curve[200] / 2


def test_a_run_resumes_exactly_with_it_and_not_without():
    def term(unroll):
        return unroll.latents.abs().mean()

    whole, first = quick_agent(extra_loss=term), quick_agent(extra_loss=term, exp_name="run")
    whole.train(200)
    first.train(120)
    with pytest.raises(ConfigError, match="extra_loss="):
        EfficientZeroAgent.resume("run")
    resumed = EfficientZeroAgent.resume("run", extra_loss=term)
    resumed.train(80)
    assert same(learnt_by(resumed), learnt_by(whole))


def test_a_term_of_zero_changes_nothing():
    plain, with_zero = quick_agent(), quick_agent(extra_loss=lambda unroll: 0)
    for agent in (plain, with_zero):
        agent.train(48)
    torch.testing.assert_close(weights_of(with_zero), weights_of(plain), rtol=0, atol=1e-2)
    assert not weights_of(plain).equal(weights_of(quick_agent()))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda unroll: unroll.values, r"one number.*shape \(\d+, 16\)"),
        (lambda unroll: None, "one number.*None"),
        (lambda unroll: unroll.values.mean().item() + 1, "must return a tensor"),
        (torch.nn.Linear(1, 1), "parameters of its own"),
        (0.1, "must be a function"),
    ],
)
def test_what_could_not_be_learnt_from_is_refused(function, message, fused):
    with pytest.raises(ConfigError, match=message):
        quick_agent(values={"policy.fused_update": fused}, extra_loss=function).train(60)
