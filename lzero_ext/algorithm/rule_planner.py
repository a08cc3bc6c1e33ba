"""Decides when to search in the learnt rules, and how far. Where it does not, the latent model's search stands."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.imagined import ImaginedPaths
from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import CheckpointError
from lzero_ext.model.history import History
from lzero_ext.model.network import Network
from lzero_ext.model.reward_scale import RewardScale
from lzero_ext.resumable import Resumable
from lzero_ext.rules.rules import Rules
from lzero_ext.rules.trust import Trust
from lzero_ext.search import LatentWorld, Plan, Searcher, SearchResult
from lzero_ext.search.graph_search import Goal, GraphSearch, as_policy
from lzero_ext.search.rules_world import RulesSimulator, RulesWorld
from lzero_ext.search.simulator_world import Copies
from lzero_ext.search.steps import new_result

# Each pair is for a task with a goal, whose search stops when it has found a way there, and for any other.
_ACTING_STEPS = 30_000, 256
_STEPS_SAVED_UP = 32, 2  # a search in training takes the allowance of so many real steps
_MONITORING_CUT = 8  # the evaluations in training take this part of the steps
_FULL_NEED, _LEAST_ALLOWANCE, _NEED_RATE = 0.2, 0.02, 0.03
_NO_CHANCE = 0.97  # of the steps are predicted exactly
_WASTED = 0.003  # of a value. An action that loses more is a mistake
_LONGEST_HORIZON, _MOST_REMEMBERED = 1000, 10_000
_ROUND_COST = 20  # a round of a search takes about as long as so many steps


class RulePlanner(Resumable):
    """In collection, each environment follows a line that was planned for it until something else happens."""

    saved = ("_allowances", "_lines", "_need", "planned_share")

    def __init__(self, settings: PolicySettings, network: Network, scale: RewardScale, paths: ImaginedPaths) -> None:
        self.is_wanted, self.actions = settings.plans_in_rules, network.actions.size
        self._settings, self._network, self._scale, self._paths = settings, network, scale, paths
        self.is_game = settings.model.players == 2
        self.rules: Rules | None = None
        self.trust = Trust()
        self._allowances: dict[int, float] = {}  # each environment's, in steps of the rules
        self._lines: dict[int, list[list[Any]]] = {}  # and its planned steps: observation, logits, value and estimate
        self._need = 1.0  # the share of planned steps at which Q alone would have made a mistake
        self.planned_share = 0.0  # of the latest steps in collection

    @property
    def is_ready(self) -> bool:
        if not (self.is_wanted and self.rules) or self._network.closeness:
            return False
        if self.is_game and self.trust.exact < _NO_CHANCE:
            return False  # with dice, its search was no stronger than the latent model's, and far slower
        return self.rules.know_rewards and not self.rules.pays_by_amount and self.trust.is_enough

    @property
    def remembers(self) -> bool:
        """Whether its rules ask about the past."""
        return bool(self.rules and self.rules.layout.remembers)

    @property
    def may_lack_memory(self) -> bool:
        """Whether the next rules may. A puzzle's may not, since its equal positions would no longer merge."""
        if not self.rules or self._has_goal or self.is_game:
            return False
        return self.remembers or self.trust.exact < _NO_CHANCE

    def use(self, rules: Rules | None) -> None:
        self.rules, self._lines = rules, {}

    def record(self) -> dict[str, Any] | None:
        """For a checkpoint."""
        sums, is_enough = self.trust.state().values()
        return {"trees": self.rules.record, "trust": sums.tolist(), "is_trusted": is_enough} if self.rules else None

    def load(self, record: Mapping[str, Any] | None) -> None:
        """A record that is refused changes nothing."""
        trust, rules, network = Trust(), self.rules if record else None, self._network
        try:
            if record:
                trust.restore({"sums": np.array(record["trust"], np.float64), "is_enough": bool(record["is_trusted"])})
            if record and not (rules and rules.record == record["trees"]):
                as_bytes = network.takes_bytes or all(part[1] == "uint8" for part in record["trees"]["parts"])
                rules = Rules.from_record(record["trees"], self.actions, network.stored_size * (1 if as_bytes else 4))
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise CheckpointError(f"The learnt rules cannot be used: {error}. Use another checkpoint.") from None
        self.trust, self.rules = trust, rules

    def explore(
        self, seen: Observations, found: SearchResult, temperature: float, epsilon: float, rng: np.random.Generator
    ) -> None:
        """Replaces rows of what the latent search has `found`."""
        noise = temperature * rng.gumbel(size=seen.legal.shape)
        allowance = self._settings.rule_simulations * np.clip(self._need / _FULL_NEED, _LEAST_ALLOWANCE, 1)
        most, planned = self._settings.rule_simulations * _STEPS_SAVED_UP[not self._has_goal], 0
        for row, (stored, legal) in enumerate(zip(seen.values, seen.legal, strict=True)):
            self._allowances[row] = min(self._allowances.get(row, 0) + float(allowance), most)
            line = self._lines.pop(row, [])
            if not (line and np.array_equal(line[0][0], stored) and legal[np.isfinite(line[0][1])].all()):
                line = self._plan_line(seen, row, most, rng) if self._allowances[row] > 0 else []
            if line:
                (_, logits, found.value[row], found.network_value[row]), *self._lines[row] = line
                found.action[row], found.policy[row] = (logits + noise[row]).argmax(), as_policy(logits)
                planned += 1
                if epsilon and rng.random() < epsilon:
                    found.action[row] = self._network.actions.random(legal[None], rng)[0]
        self.planned_share += _NEED_RATE * (planned / len(noise) - self.planned_share)

    def act(self, searcher: Searcher, seen: Observations) -> SearchResult:
        """`searcher` takes the rows that hold a value which the rules have never seen."""
        result, left = new_result(*seen.legal.shape), []
        for row in range(len(seen.values)):
            if found := self._search_to_act(searcher.world, seen, row):
                found.conclude(result, row, np.zeros(self.actions))
            else:
                left.append(row)
        if left:
            for column, rows in zip(result, searcher.search(seen.values[left], seen.legal[left]), strict=True):
                column[left] = rows
        return result

    def play(self, searcher: Searcher, seen: Observations, known: dict[bytes, int], monitors: bool) -> np.ndarray:
        """The actions of `act`, for an evaluation that remembers them in `known`.

        To save time, one that only `monitors` training searches less, and follows each line to its end.
        """
        actions = np.empty(len(seen.values), np.int64)
        for row, (stored, legal) in enumerate(zip(seen.values, seen.legal, strict=True)):
            if (state := self._state_of(seen, row)) is None:
                actions[row] = searcher.search(stored[None], legal[None]).action[0]
                continue
            if (key := _key(state, legal)) not in known:
                if len(known) > _MOST_REMEMBERED:
                    known.clear()
                found: Any = self._search_to_act(searcher.world, seen, row, monitors)
                edges = found.graph.edges[found.best_edges()[: None if monitors else 1]]
                onward = edges["node"][1:]
                keys = [key, *map(_key, found.world.states_at(onward), found.world.seen_at(onward)[1])]
                known.update(zip(keys, edges["action"].tolist(), strict=True))
            actions[row] = known[key]
        return actions

    def plan(self, searcher: Searcher, seen: Observations) -> Plan | None:
        found = self._search_to_act(searcher.world, seen, 0)
        return searcher.plan_of(found, seen.values, seen.legal, self._scale.value) if found else None

    def copies(self, seen: Observations) -> Copies | None:
        """In which to imagine what follows one observation."""
        if not (self.rules and self.is_ready) or (state := self._state_of(seen, 0)) is None:
            return None
        return Copies([RulesSimulator(self.rules, seen.values[0], state)], self._scale.value, History(1))

    @property
    def _has_goal(self) -> bool:
        """Where no end is as good as going on for ever, the task is to survive."""
        if not self.rules or self.is_game or (best := self.rules.facts.best_end) is None:
            return False
        return best >= min(self.rules.facts.usual_reward * self._horizon, 0)

    @property
    def _horizon(self) -> float:
        return min(1 / (1 - self._settings.discount_factor + 1e-9), _LONGEST_HORIZON)

    def _state_of(self, seen: Observations, row: int) -> np.ndarray | None:
        assert self.rules
        return self.rules.state_of(seen.values[row], seen.legal[row], None if seen.pasts is None else seen.pasts[row])

    def _search(self, latent: LatentWorld, seen: Observations, row: int, steps: int) -> GraphSearch | None:
        if not self.rules or (state := self._state_of(seen, row)) is None:
            return None
        world, goal = RulesWorld(self.rules, seen.values[row], state, self._scale.value), self._goal(self.rules)
        return GraphSearch(world, latent, self._settings.discount_factor, steps, goal, seen.legal[row])

    def _search_to_act(
        self, latent: LatentWorld, seen: Observations, row: int, monitors: bool = False
    ) -> GraphSearch | None:
        steps = _ACTING_STEPS[not self._has_goal] // (_MONITORING_CUT if monitors else 1)
        return self._search(latent, seen, row, self._settings.eval_num_simulations or steps)

    def _goal(self, rules: Rules) -> Goal:
        if not self._has_goal:
            return Goal(may_stop=False)
        best, usual = (
            np.float32(x) / np.float32(self._scale.value) for x in (rules.facts.best_end, rules.facts.usual_reward)
        )
        least = 1e-9 if best > 0 or not usual else float(best)
        return Goal(least, np.inf if rules.facts.is_graded else float(best), float(usual * self._horizon))

    def _plan_line(self, seen: Observations, row: int, steps: int, rng: np.random.Generator) -> list:
        if not (found := self._search(LatentWorld(self._network), seen, row, steps)):
            return []
        self._allowances[row] -= found.steps + _ROUND_COST * found.rounds
        self._paths.add_from(found, self._scale.value, rng)
        # The rules may lack the very step that leads to the goal. Where nothing else is left, the best line goes to
        # the step that they know least about. It takes turns with the latent search, which tries other things.
        is_lost = self._has_goal and not found.has_found_end
        if is_lost and not (found.is_whole and rng.random() < 0.5):
            return []
        graph, edges = found.graph, found.graph.edges[found.best_edges()]
        nodes = edges["node"]
        (q_values, logits), (observations, _) = found.read(nodes), found.world.seen_at(nodes)
        worth, own_choices = graph.nodes["worth"][nodes], graph.nodes["favourite"][nodes]
        is_right = q_values[np.arange(len(nodes)), own_choices] >= worth - _WASTED * np.abs(worth)
        self._need += _NEED_RATE * (1 - float(is_right.mean()) - self._need)
        if is_lost:
            logits = np.where(np.arange(self.actions) == edges["action"][:, None], 0, -np.inf).astype(np.float32)
        columns = observations, logits, worth.tolist(), graph.nodes["estimate"][nodes].tolist()
        return [list(step) for step in zip(*columns, strict=True)]


def _key(state: np.ndarray, legal: np.ndarray) -> bytes:
    return state.tobytes() + legal.tobytes()
