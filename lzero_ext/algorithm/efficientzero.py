"""The agent itself: a network, the learner that trains it, and the searches that act with it."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.learner import Learner
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.algorithm.randomness import Stream, generator
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.algorithm.weight_average import WeightAverage
from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.locks import in_turn
from lzero_ext.model.composed import ComposedModel
from lzero_ext.model.network import Network
from lzero_ext.model.own_network import WithQHeads
from lzero_ext.model.protocol import check_model
from lzero_ext.model.reward_scale import RewardScale
from lzero_ext.replay import Batch
from lzero_ext.resumable import Resumable
from lzero_ext.search import Forecast, LatentWorld, Plan, Searcher, SearchResult
from lzero_ext.search.blending import searcher_for_acting
from lzero_ext.search.imagination import forecast

_SMALL_MODEL = 1_000_000  # parameters; below this, torch's threads spend more time waiting than working


class EfficientZero(Resumable):
    """It explores with the latest weights, and otherwise acts with their average. Values are in the user's units."""

    saved = ("reward_scale", "_exploration")
    spaces: dict[str, Any] | None = None  # the environment's, which are stored with the weights
    spaces_may_differ = False  # from those of weights that are loaded
    columns: dict[str, list[str]] | None = None  # of the tables that it has learnt from, by their roles
    was_masked = False  # whether training has seen a mask that forbids something

    @plain_torch()
    def __init__(
        self,
        settings: PolicySettings,
        model: torch.nn.Module | None,
        build_model: Callable[[PolicySettings], torch.nn.Module],
        seed: int = 0,
        extra_loss: ExtraLoss | None = None,
        targets: OwnTargets | None = None,
    ) -> None:
        """`model` is the user's own, which acts with the weights that it shows and so is not averaged."""
        averages = model is None and settings.weight_averaging > 0
        if model is None:
            model = build_model(settings)
        else:
            check_model(model, settings)
            if settings.model.num_q_heads and not isinstance(model, ComposedModel):
                model = WithQHeads(model, settings)
        self.settings, self.own_loss, self.lock = settings, (extra_loss, targets), threading.RLock()
        self.network = Network(model, settings, choose_device(settings, model))
        self.search_threads, self.torch_threads = self.network.threads, _torch_threads(settings, self.network)
        self.average = WeightAverage(self.network, settings) if averages else None
        (self.average or self).network.follow(self.network)
        self.learner = Learner(self.network, settings, extra_loss, targets)
        self.reward_scale = RewardScale(settings)
        self._exploration = generator(seed, Stream.EXPLORATION)
        self._searcher = Searcher(LatentWorld(self.network), settings, self.search_threads)
        self.acting_searcher = searcher_for_acting((self.average or self).network, settings, self.search_threads)

    @property
    def chance(self) -> float:
        """From 0 to 1: how far the agent takes the task's steps for random."""
        is_measured = self.network.has_q and self.settings.adapt_to_chance
        return float(self.network.model.q_heads.chance()) if is_measured else 0.0

    @in_turn
    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        self.reward_scale.settle()
        result = self.learner.update(batch, learning_rate)
        if self.average:
            self.average.update(self.learner.optimiser.steps)
        return result

    @in_turn
    def observe(self, observations: np.ndarray) -> None:
        """Update the input statistics."""
        self.network.observe(observations)

    @in_turn
    def explore(self, seen: Observations, temperature: float = 1.0, epsilon: float = 0.0) -> SearchResult:
        temperature *= 1 + self.chance  # an action may look bad only because its few tries were unlucky
        return self._in_users_units(self._searcher.explore(*seen, self._exploration, temperature, epsilon))

    @in_turn
    def search(self, seen: Observations) -> SearchResult:
        """Without noise."""
        with self.playing():
            return self._in_users_units(self.acting_searcher.search(*seen))

    @in_turn
    def plan(self, observation: Observations) -> Plan:
        """What `search` finds for one observation, in detail."""
        with self.playing():
            return self.acting_searcher.look_ahead(*observation, self.reward_scale.value)

    @in_turn
    def imagine(self, observation: np.ndarray, actions: np.ndarray) -> Forecast:
        with self.playing():
            return forecast(self.acting_searcher.world, observation, actions, self.settings, self.reward_scale.value)

    @in_turn
    def describe(self) -> str:
        """Where the work runs, and why not on the compiled path if it does not."""
        if self.network.compiler:
            self.network.compiler.doubt()
        search = "fused search" if self._searcher.is_fused else "search through torch"
        update = "fused updates" if self.learner.is_fused else "autograd updates"
        obstacle = self.network.why_not_compiled()
        if self._searcher.on_device.is_usable:
            search, obstacle = "the search's trees there too", None
        if self.learner.is_captured:
            update = "updates as a CUDA graph"
        reason = f" (the model is not compiled because {obstacle})" if obstacle else ""
        return f"on {self.network.device.type}, with {search} and {update}{reason}"

    def playing(self) -> contextlib.AbstractContextManager:
        """For one search or a whole evaluation, at whose start any change to the model is noticed."""
        network = (self.average or self).network
        if network.compiler:
            network.compiler.expect_change()
            network.compiler.doubt_the_unwatched()
        return network.unchanged()

    @in_turn
    def running(self) -> contextlib.AbstractContextManager:
        """For one call of `train`. It starts with a check of a user's compiled model, and then looks at it seldom."""
        if not self.network.compiler:
            return contextlib.nullcontext()
        self.network.compiler.doubt()
        return self.network.compiler.looking_seldom()

    def expect_change(self) -> None:
        """In a run, after code of the user's that may have changed the model."""
        if self.network.compiler:
            self.network.compiler.expect_change()

    def _in_users_units(self, result: SearchResult) -> SearchResult:
        scale = np.array(self.reward_scale.value, np.float32)  # a Python number would be converted three times
        for values in (result.value, result.network_value, result.q_values):
            values *= scale
        return result


def choose_device(settings: PolicySettings, model: torch.nn.Module) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise ConfigError("policy.device is cuda, but torch finds no CUDA device. Set it to auto or cpu.")
    if settings.device != "auto" or not (settings.cuda and torch.cuda.is_available()):
        return torch.device(settings.device.replace("auto", "cpu"))
    # At these sizes, a whole compiled simulation takes less time than one kernel launch on a GPU.
    on_cpu = Network(model, settings, torch.device("cpu"))
    return torch.device("cpu" if LatentWorld(on_cpu).step_program(1) and not on_cpu.why_not_compiled() else "cuda")


def _torch_threads(settings: PolicySettings, network: Network) -> int:
    has_pictures = any(not image.is_grid for image in settings.model.images or ())
    convolves = has_pictures and (settings.use_augmentation or not network.compiles_pictures)
    if network.compiler and settings.fused_update and not convolves:
        return 1  # torch's idle threads would spin on the cores that the kernels use
    is_small = sum(weight.numel() for weight in network.model.parameters()) < _SMALL_MODEL and not has_pictures
    return settings.num_threads or (1 if is_small else torch.get_num_threads())
