"""The agent itself: a network, the learner that trains it, and the searches that act with it."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.imagined import ImaginedPaths
from lzero_ext.algorithm.learner import Learner
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.algorithm.randomness import Stream, generator, globals_kept
from lzero_ext.algorithm.rule_planner import RulePlanner
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.algorithm.weight_average import WeightAverage
from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.fast.precision import plain_torch, prefers_winograd
from lzero_ext.locks import in_turn
from lzero_ext.model.composed import ComposedModel
from lzero_ext.model.history import History
from lzero_ext.model.memory import memory_of
from lzero_ext.model.modules import copy_of
from lzero_ext.model.network import Network
from lzero_ext.model.own_network import WithQHeads
from lzero_ext.model.protocol import check_model
from lzero_ext.model.reward_scale import RewardScale
from lzero_ext.model.screen_tower import ScreenTower
from lzero_ext.replay import Batch
from lzero_ext.resumable import Resumable
from lzero_ext.rules.layout import Part
from lzero_ext.search import Forecast, LatentWorld, Plan, Searcher, SearchResult
from lzero_ext.search.blending import searcher_for_acting
from lzero_ext.search.imagination import TRIES, forecast, forecast_in_copies
from lzero_ext.search.simulator_world import Copies, Simulator

_SMALL_MODEL = 1_000_000  # parameters; below this, torch's threads spend more time waiting than working
_SEEDING = threading.RLock()  # copies draw from the global generators, which all agents share


class EfficientZero(Resumable):
    """It explores with recent weights, and otherwise acts with their average. Values are in the user's units."""

    saved = ("reward_scale", "_exploration", "simulator_steps", "planner", "imagined")
    simulator_steps = acting_simulator_steps = 0  # those taken in copies of the environment, to explore and to act
    spaces: dict[str, Any] | None = None  # the environment's, which are stored with the weights
    spaces_may_differ = False  # from those of weights that are loaded
    parts: Sequence[Part] = ()  # of the stored observation, for learning its rules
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
        self._history = History(settings.model.frame_stack_num, memory_of(settings.model))
        self.imagined = ImaginedPaths(settings, self.network)
        self.explorer = self.learner.target if settings.explore_with_target else self.network
        self._searcher = Searcher(LatentWorld(self.explorer), settings, self.search_threads)
        self._prepare_to_act()

    def _prepare_to_act(self) -> None:
        settings = self.settings
        self.planner = RulePlanner(settings, self.network, self.reward_scale, self.imagined)
        for_acting = partial(searcher_for_acting, (self.average or self).network, threads=self.search_threads)
        self.acting_searcher = for_acting(settings)
        self._monitoring_searcher = for_acting(settings.for_monitoring) if settings.rolls_out else None

    @plain_torch()
    def stand_in(self) -> "EfficientZero":
        """A copy that only acts, on one thread, and keeps its weights while this one learns."""
        other, acting = copy.copy(self), (self.average or self).network
        other.network, other.average = Network(copy_of(acting.model), self.settings, acting.device), None
        other.reward_scale, other.search_threads = RewardScale(self.settings), 1
        other._prepare_to_act()
        return other

    def act_with(self, tensors: Mapping[str, torch.Tensor], scale: float, closeness: float, rules: Any) -> None:
        """For a copy that does not learn: take on what another has."""
        self.network.model.load_state_dict(tensors)
        self.reward_scale.value = scale
        self.network.closeness.set(closeness)
        self.planner.load(rules)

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
        with self._copies(seen.simulators) as copies:
            found = self._searcher.explore(seen.values, seen.legal, self._exploration, temperature, epsilon, copies)
        self.simulator_steps += copies.steps if copies else 0
        self.imagined.add_rollouts(copies.rollouts if copies else (), seen.legal, self._exploration)
        for search in self._searcher.graphs:
            self.imagined.add_from(search, self.reward_scale.value, self._exploration)
        if self.planner.is_ready:
            self.planner.explore(seen, found, temperature, epsilon, self._exploration)
        return self._in_users_units(found)

    @in_turn
    def search(self, seen: Observations, monitors: bool = False) -> SearchResult:
        """Without noise. `monitors` is for the evaluations in training."""
        searcher = (monitors and self._monitoring_searcher) or self.acting_searcher
        with self.playing(), self._copies(seen.simulators) as copies:
            in_rules = self.planner.is_ready and self.planner.act(searcher, seen)
            found = in_rules or searcher.search(seen.values, seen.legal, None, copies)
        self.acting_simulator_steps += copies.steps if copies else 0
        return self._in_users_units(found)

    def player(self, monitors: bool) -> Callable[[Observations], np.ndarray]:
        """The actions of `search`, for one evaluation, in which the agent does not change."""
        if not self.planner.is_ready:
            return lambda seen: self.search(seen, monitors).action
        known: dict[bytes, int] = {}

        def play(seen: Observations) -> np.ndarray:
            with self.lock:
                return self.planner.play(self.acting_searcher, seen, known, monitors)

        return play

    @in_turn
    def plan(self, seen: Observations) -> Plan:
        """What `search` finds for one observation, in detail."""
        with self.playing(), self._copies(seen.simulators) as copies:
            in_rules = self.planner.is_ready and self.planner.plan(self.acting_searcher, seen)
            found = in_rules or self.acting_searcher.look_ahead(
                seen.values, seen.legal, self.reward_scale.value, copies
            )
        self.acting_simulator_steps += copies.steps if copies else 0
        return found

    @in_turn
    def imagine(self, seen: Observations, actions: np.ndarray) -> Forecast:
        """In the simulator if there is one, or else in the rules if they can be trusted, or else in the model."""
        world, scale = self.acting_searcher.world, self.reward_scale.value
        with self.playing(), self._copies(seen.simulators) if seen.simulators else contextlib.nullcontext() as copies:
            in_rules = None if copies else self.planner.copies(seen)
            if chosen := copies or in_rules:
                tries = TRIES if self.settings.rolls_out or in_rules else 1
                return forecast_in_copies(world, seen.values, seen.legal[0], actions, self.settings, chosen, tries)
            return forecast(world, seen.values, actions, self.settings, scale)

    @in_turn
    def describe(self) -> str:
        """Where the work runs, and why not on the compiled path if it does not."""
        if self.network.compiler:
            self.network.compiler.doubt()
        search = "fused search" if self._searcher.is_fused else "search through torch"
        update = "fused updates" if self.learner.is_fused else "autograd updates"
        search = "search in the simulator" if self.settings.uses_simulator else search
        obstacle = self.network.why_not_compiled()
        if self._searcher.on_device.is_usable and not self.settings.uses_simulator:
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

    @contextlib.contextmanager
    def _copies(self, simulators: Callable[[], Sequence[Simulator]] | None) -> Iterator[Copies | None]:
        if not self.settings.uses_simulator:
            yield None
            return
        if simulators is None:
            raise ConfigError(
                "This policy plans in copies of the environment, which DI-engine's modes do not give it. Use "
                "agent.act(observation, env=env), or set policy.plan_with to model."
            )
        with _SEEDING, globals_kept():
            yield Copies(simulators(), self.reward_scale.value, self._history)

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
    if settings.model.has_screen:
        return torch.device("cuda")
    # At these sizes, a whole compiled simulation takes less time than one kernel launch on a GPU.
    on_cpu = Network(model, settings, torch.device("cpu"))
    return torch.device("cpu" if LatentWorld(on_cpu).step_program(1) and not on_cpu.why_not_compiled() else "cuda")


def _torch_threads(settings: PolicySettings, network: Network) -> int:
    has_pictures = any(not image.is_grid for image in settings.model.images or ())
    convolves = has_pictures and (settings.use_augmentation or not network.compiles_pictures)
    if network.compiler and settings.fused_update and not convolves:
        return 1  # torch's idle threads would spin on the cores that the kernels use
    is_small = sum(weight.numel() for weight in network.model.parameters()) < _SMALL_MODEL and not has_pictures
    threads = 1 if is_small else settings.num_threads or torch.get_num_threads()
    has_winograd = any(isinstance(x, ScreenTower) and x.fits_winograd for x in network.model.modules())
    uses_kernels = network.compiler and has_winograd and settings.mixed_precision and prefers_winograd(threads)
    return 1 if uses_kernels else threads  # what they leave to torch is slower on two
