"""`extra_loss=` is code like `model=`: it is checked, handed on, and never stored."""

import pytest
from helpers import quick_agent

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import ConfigError


def small_latents(unroll):
    return 1e-3 * unroll.latents[0].square().mean()


def test_an_extra_loss_must_be_a_function():
    with pytest.raises(ConfigError, match="extra_loss must be a function, not 3"):
        quick_agent(extra_loss=3)
    with pytest.raises(ConfigError, match="extra_loss must be a function, not 3"):
        EfficientZeroAgent.from_pretrained("nowhere", extra_loss=3)


def test_a_run_is_resumed_with_the_extra_loss_that_it_had(caplog):
    agent = quick_agent(exp_name="run", extra_loss=small_latents)
    agent.use(lambda ctx: agent.interrupt()).train(40)
    assert "run', extra_loss=...).use(...).finish()" in caplog.text
    with pytest.raises(ConfigError, match="given extra_loss=, and code is never stored"):
        EfficientZeroAgent.resume("run")
    assert EfficientZeroAgent.resume("run", extra_loss=small_latents).policy.own_loss[0] is small_latents


def test_a_run_without_an_extra_loss_cannot_gain_one_but_its_weights_can():
    quick_agent(exp_name="run").train(8)
    with pytest.raises(ConfigError, match="had no extra_loss="):
        EfficientZeroAgent.resume("run", extra_loss=small_latents)
    assert EfficientZeroAgent.from_pretrained("run", extra_loss=small_latents).policy.own_loss[0] is small_latents
