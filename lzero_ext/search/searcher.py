"""The search as the rest of the package sees it: observations in, improved policies and values out."""

from functools import partial

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import Sampled
from lzero_ext.search.driver import HostLauncher, grow_trees
from lzero_ext.search.fused import FusedSearch
from lzero_ext.search.graph_search import Goal, GraphSearch
from lzero_ext.search.in_simulator import SimulatorSearch
from lzero_ext.search.lookahead import Plan, best_line, one_step_q, own_policy
from lzero_ext.search.on_device import DeviceSearch
from lzero_ext.search.simulator_world import Copies, CopiesAsGraph
from lzero_ext.search.steps import SearchResult, new_result
from lzero_ext.search.tree import Trees, adapt_rule, first_blind_slot, new_rule, new_trees, slot_counts
from lzero_ext.search.world import LatentWorld


class Searcher:
    """Values are in scaled rewards. All randomness comes in as arguments. With `copies`, it plans in those."""

    def __init__(self, world: LatentWorld, settings: PolicySettings, threads: int = 1) -> None:
        self.world, network, self._rule = world, world.network, new_rule(settings)
        self.settings, self._actions, self._observation_size = settings, network.actions, network.stored_size
        self._network, (self._slots, inner) = network, slot_counts(settings)
        self._simulated: SimulatorSearch | None = None
        self.graphs: list[GraphSearch] = []  # those of the latest search, if it made any
        self._is_continuous = bool(settings.model.continuous_action_space)
        self._fused = FusedSearch(world, settings, self._rule, threads)
        self.on_device = DeviceSearch(world, settings, self._rule)
        # How widely each of a tree's actions is sampled. A node's first is the policy's mode.
        blind = first_blind_slot(settings)
        wide = min(round(settings.wide_sample_share * self._slots), blind - 1)
        root = [0, *[1] * (blind - wide - 1), *[settings.wide_sample_spread] * wide, *[1] * (self._slots - blind)]
        self._spreads = np.array(root + [0, *[1] * (inner - 1)] * settings.num_simulations, np.float32)[:, None]
        # Without noise there must still be candidates. The same draws each time make the choice repeatable.
        self._no_noise = self.draw_noise(np.random.default_rng(0), 1)
        self._no_noise[:, : self._slots] = 0

    @property
    def is_fused(self) -> bool:
        return bool(self.world.step_program(1))

    def search(
        self, observations: np.ndarray, legal: np.ndarray, noise: np.ndarray | None = None, copies: Copies | None = None
    ) -> SearchResult:
        """For flat observations [B, size], their masks, and noise from `draw_noise`."""
        return self._as_actions(self._search_slots(observations, legal, noise, copies))

    def look_ahead(
        self, observation: np.ndarray, legal: np.ndarray, reward_scale: float, copies: Copies | None = None
    ) -> Plan:
        """`search` for one observation [1, size], with values in the user's units."""
        return self._as_plan(self._search_slots(observation, legal, None, copies), observation, legal, reward_scale)

    def plan_of(self, found: GraphSearch, observation: np.ndarray, legal: np.ndarray, reward_scale: float) -> Plan:
        """As `look_ahead`, for a search that has been made."""
        self._simulated, self.graphs, result = None, [found], new_result(1, self._slots)
        found.conclude(result, 0, np.zeros(self._slots))
        return self._as_plan(result, observation, legal, reward_scale)

    def candidate_noise(self) -> np.ndarray:
        """[A, F] what a search without noise adds to a continuous policy's mean, in standard deviations."""
        size, own = self._actions.vector_size, first_blind_slot(self.settings)
        draws = self._no_noise[0, self._slots :][: own * size].reshape(own, size)
        return draws.astype(np.float32) * np.float32(1 - self._network.closeness.value)

    def draw_noise(self, rng: np.random.Generator, rows: int, legal: np.ndarray | None = None) -> np.ndarray:
        """With the masks, none is drawn for a listed action that is illegal."""
        draw = (
            rng.gumbel if self.settings.search == "gumbel" else partial(rng.gamma, self.settings.root_dirichlet_alpha)
        )
        if not isinstance(self._actions, Sampled) and legal is not None and not legal.all():
            sparse = np.zeros(legal.shape, np.float32)
            sparse[legal > 0] = draw(size=np.count_nonzero(legal))
            return sparse
        noise = np.asarray(draw(size=(rows, self._slots)))
        if not isinstance(self._actions, Sampled):
            return noise
        draws = self._actions.draw(rng, rows, len(self._spreads)) * self._spreads
        return np.concatenate([noise, draws.reshape(rows, -1)], 1, dtype=np.float32)

    def explore(
        self,
        observations: np.ndarray,
        legal: np.ndarray,
        rng: np.random.Generator,
        temperature: float,
        epsilon: float,
        copies: Copies | None = None,
    ) -> SearchResult:
        """Search with noise, and sample the action to play."""
        noise, is_gumbel = self.draw_noise(rng, len(legal), legal), self.settings.search == "gumbel"
        if is_gumbel:  # argmax(T·g + x) samples from softmax(x / T), so the temperature scales the noise
            noise[:, : self._slots] *= temperature
        result = self._search_slots(observations, legal, noise, copies)
        if not is_gumbel and temperature > 0:
            with np.errstate(divide="ignore"):
                scores = np.log(result.visits) + temperature * rng.gumbel(size=result.visits.shape)
            result.action[:] = scores.argmax(1)
        result = self._as_actions(result)
        if epsilon > 0:
            at_random = rng.random(len(legal)) < epsilon
            result.action[at_random] = self._actions.random(legal[at_random], rng)
        return result

    def _search_slots(
        self, observations: np.ndarray, legal: np.ndarray, noise: np.ndarray | None, copies: Copies | None
    ) -> SearchResult:
        rows, sizes = len(observations), (self._observation_size, self._actions.size, self._no_noise.shape[1])
        if noise is None:  # an agent that knows only its logs has no ground to stray from its policy's mode
            noise = self._no_noise.repeat(rows, 0)
            if self._is_continuous and self._network.closeness:
                noise *= 1 - self._network.closeness.value
        noise = np.ascontiguousarray(noise, np.float32)
        shapes = [observations.shape, legal.shape, noise.shape]
        if shapes != [(rows, size) for size in sizes]:  # the kernels check no bounds
            raise ValueError(f"Expected observations, masks and noise with rows of {sizes}, but got shapes {shapes}.")
        result = new_result(rows, self._slots, self._actions.vector_size)
        inputs = observations, np.ascontiguousarray(legal, np.bool_), noise
        adapt_rule(self._rule, self._network, self.settings)
        self._simulated, self.graphs = None, []
        if copies and self.settings.search_in_copies == "graph":
            for row, (stack, mask) in enumerate(zip(*inputs[:2], strict=True)):
                world, steps = CopiesAsGraph(copies, row, stack, mask), self.settings.num_simulations
                self.graphs.append(GraphSearch(world, self.world, self.settings.discount_factor, steps, Goal(), mask))
                self.graphs[-1].conclude(result, row, noise[row])
        elif copies:
            self._simulated = SimulatorSearch(self.world, self.settings, self._rule, inputs, copies)
            self._trees = self._simulated.conclude(result)
        else:
            self._trees = self.on_device(inputs, result) or self._fused(inputs, result) or self._on_host(inputs, result)
        return result

    def _on_host(self, inputs: tuple, result: SearchResult) -> Trees:
        (observations, legal, noise), trees = inputs, new_trees(len(result.action), self.settings)
        launcher = HostLauncher(self._network.to_device, self._rule, trees, legal, noise)
        grow_trees(self.world, launcher, self._network.to_device(observations), self.settings.num_simulations)
        launcher.conclude(result)
        return trees

    def _as_plan(self, result: SearchResult, observation: np.ndarray, legal: np.ndarray, reward_scale: float) -> Plan:
        actions = result.candidates[0] if self._actions.vector_size else np.arange(self._slots)
        choice, visits, q_values = int(result.action[0]), result.visits[0], result.q_values[0]
        simulated, inner_slots = self._simulated, slot_counts(self.settings)[1]
        line = self.graphs[0].best_line() if self.graphs else best_line(self._trees, choice, inner_slots)
        if (other := self._outside_choice(result)) is not None:
            actions, choice, line[0] = np.vstack([actions, other]), len(actions), other
            visits, q_values = np.append(visits, 0), np.append(q_values, np.float32(np.nan))
        world, rule = (simulated.world, simulated.rule) if simulated else (self.world, self._rule)
        root = world.root(self._network.to_device(observation))
        if (is_unvisited := (visits == 0) & (True if self._actions.vector_size else legal[0])).any():
            q_values[is_unvisited] = one_step_q(world, root, actions[is_unvisited], rule[0])
        return Plan(
            action=line[0],
            actions=actions,
            priors=own_policy(self.world, root, legal, actions),
            visits=visits,
            q_values=(q_values + self._penalties(legal[0])) * reward_scale,
            value=float(result.value[0] * reward_scale),
            network_value=float(result.network_value[0] * reward_scale),
            best_line=line,
            choice=choice,
        )

    def _outside_choice(self, result: SearchResult) -> np.ndarray | None:
        """The first tree's action, where that is none of its candidates."""
        return None

    def _penalties(self, legal: np.ndarray) -> np.ndarray | float:
        """[A] what advantage learning has taken off the first tree's root Q."""
        if self._simulated or self.graphs or not self._rule["lists_q"][0]:
            return 0.0
        learnt = np.zeros(len(legal), np.float32)
        learnt[legal] = self._trees.edges[0, : legal.sum()]["learnt_q"]
        penalties = self._network.model.q_heads.penalty(self._network.to_device(learnt[legal].max() - learnt))
        return (1 - self.settings.search_weight) * penalties.cpu().numpy()

    def _as_actions(self, result: SearchResult) -> SearchResult:
        if not isinstance(self._actions, Sampled):
            return result
        weights = result.policy
        if self.settings.learns_best_candidate:
            weights = np.eye(self._slots, dtype=np.float32)[weights.argmax(1)]
        chosen = result.candidates[np.arange(len(weights)), result.action]
        return result._replace(action=chosen, policy=self._actions.target(result.candidates, weights))
