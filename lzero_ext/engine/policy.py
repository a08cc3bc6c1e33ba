"""`EfficientZero` behind DI-engine's Policy interface."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from easydict import EasyDict

from lzero_ext.algorithm.checking import check_batch, check_observations, check_values
from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets
from lzero_ext.algorithm.update_result import METRICS, UpdateResult
from lzero_ext.config.arguments import real_number
from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import resolve_settings
from lzero_ext.config.settings import PolicySettings
from lzero_ext.engine.imports import POLICY_REGISTRY, Policy
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.architectures import build_model
from lzero_ext.integrations.lightzero.model.weights import adapt_checkpoint
from lzero_ext.replay import Batch
from lzero_ext.run.checkpoint import load_checkpoint
from lzero_ext.run.footprint import build_within_memory, require_room_to_train
from lzero_ext.run.policy_state import checkpoint_of, load_into, restore_policy, state_of_policy, weights_of
from lzero_ext.search import Plan, SearchResult

POLICY_TYPE = "lzero_ext_efficientzero"


@POLICY_REGISTRY.register(POLICY_TYPE)
class EfficientZeroPolicy(Policy, EfficientZero):  # DI-engine takes default settings from the first base
    """The collect and eval modes take `Observations` and give a `SearchResult`, with values in the user's units.

    They also take DI-engine's {env_id: observation}, or LightZero's batch with `action_mask`, and then give
    {env_id: {"action": ...}}.
    """

    config: ClassVar[dict[str, Any]] = plain(PolicySettings().model_dump())
    set_aside: Mapping[str, Any] | None = None  # the latest checkpoint while `agent.best` is in use; loading drops it

    def __init__(
        self,
        cfg: EasyDict,
        model: Any = None,
        enable_field: Any = None,
        seed: int = 0,
        settings: PolicySettings | None = None,
        extra_loss: ExtraLoss | None = None,
        targets: OwnTargets | None = None,
    ) -> None:
        """`settings` are those that `cfg` was made from. DI-engine's `create_policy` has only `cfg`."""
        settings = settings or resolve_settings({"policy": cfg}, report_idle=False).policy
        build = partial(build_within_memory, build_model)
        EfficientZero.__init__(self, settings, model, build, seed, extra_loss, targets)
        require_room_to_train(self.network, settings)
        self._own_model = model
        Policy.__init__(self, EasyDict(cfg, cuda=self.network.device.type == "cuda"), self.network.model, enable_field)

    def __deepcopy__(self, memo: dict[int, Any]) -> "EfficientZeroPolicy":
        model = copy.deepcopy(self._own_model, memo)
        with torch.random.fork_rng(devices=[]):
            other = type(self)(self.cfg, model, self._enable_field, 0, self.settings, *self.own_loss)
        other.spaces = self.spaces
        restore_policy(other, state_of_policy(self))
        return other

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        rate = real_number("learning_rate", learning_rate, least=0)
        return super().update(check_batch(batch, self.network, self.settings), rate)

    def observe(self, observations: np.ndarray) -> None:
        if len(checked := check_values("The observation", observations, self.network, None)):
            super().observe(checked)

    def explore(self, seen: Observations, temperature: float = 1.0, epsilon: float = 0.0) -> SearchResult:
        noise = real_number("temperature", temperature, least=0), real_number("epsilon", epsilon, least=0)
        return super().explore(check_observations(seen, self.network), *noise)

    def search(self, seen: Observations, monitors: bool = False) -> SearchResult:
        return super().search(check_observations(seen, self.network), monitors)

    def plan(self, observation: Observations) -> Plan:
        if len((checked := check_observations(observation, self.network)).values) > 1:
            raise ConfigError(f"A plan is for one observation, not for {len(checked.values)}.")
        return super().plan(checked)

    def _init_learn(self) -> None:
        """The three modes share what the constructor has made."""

    def _forward_learn(self, data: Batch, learning_rate: float | None = None) -> UpdateResult:
        return self.update(data, learning_rate or self.settings.learning_rate)

    def _monitor_vars_learn(self) -> list[str]:
        return list(METRICS)

    def _load_state_dict_learn(self, state_dict: Mapping[str, Any], with_learner: bool = True) -> None:
        load_into(self, adapt_checkpoint(load_checkpoint(state_dict), self.network.model), with_learner)
        self.set_aside = None

    def _load_state_dict_eval(self, state_dict: Mapping[str, Any]) -> None:
        self._load_state_dict_learn(state_dict, with_learner=False)

    _init_collect = _init_eval = _init_learn
    _state_dict_learn, _state_dict_collect, _state_dict_eval = checkpoint_of, weights_of, weights_of
    _load_state_dict_collect = _load_state_dict_eval

    def _forward_collect(
        self, data: Any, action_mask: Any = None, temperature: float = 1.0, epsilon: float = 0.0, **lightzero: Any
    ) -> Any:
        env_ids, batch = self._as_batch(data, action_mask, lightzero.get("ready_env_id"))
        return _by_env_id(env_ids, self.explore(batch, temperature, epsilon))

    def _forward_eval(self, data: Any, action_mask: Any = None, to_play: Any = None, ready_env_id: Any = None) -> Any:
        env_ids, batch = self._as_batch(data, action_mask, ready_env_id)
        return _by_env_id(env_ids, self.search(batch))

    def _as_batch(self, data: Any, masks: Any, env_ids: Any) -> tuple[Sequence[int] | None, Observations]:
        if isinstance(data, Observations):
            return None, data
        try:
            if isinstance(data, Mapping):
                env_ids, data = list(data), list(data.values())
                if isinstance(data[0], Mapping):
                    data, masks = [entry["observation"] for entry in data], [entry[MASK_KEY] for entry in data]
            values = np.stack([np.ravel(row.detach().cpu() if isinstance(row, torch.Tensor) else row) for row in data])
            legal = np.ones((len(values), self.network.actions.size)) if masks is None else np.stack(list(masks))
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ConfigError(
                f"Cannot read the observations ({error!r}). Give rows as GymnasiumAdapter does, or use agent.act, "
                "which takes the environment's own."
            ) from None
        if len(env_ids := list(range(len(values)) if env_ids is None else env_ids)) != len(values):
            raise ConfigError(f"ready_env_id has {len(env_ids)} entries for {len(values)} observations.")
        return env_ids, Observations(values, legal)

    def _process_transition(self, obs: Any, policy_output: Any, timestep: Any) -> dict[str, Any]:
        return {"obs": obs, "next_obs": timestep.obs, "reward": timestep.reward, "done": timestep.done, **policy_output}

    def _get_train_sample(self, transitions: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Unrolls are cut by the replay buffer when it is sampled."""
        return transitions


def _by_env_id(env_ids: Sequence[int] | None, result: SearchResult) -> Any:
    if env_ids is None:
        return result
    return {
        env_id: {
            "action": torch.tensor(result.action[row]),
            "policy": result.policy[row],
            "visit_count_distributions": result.visits[row],
            "searched_value": result.value[row],
            "predicted_value": result.network_value[row],
        }
        for row, env_id in enumerate(env_ids)
    }
