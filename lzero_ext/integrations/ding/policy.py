"""`EfficientZero` behind DI-engine's Policy interface."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from easydict import EasyDict

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.extra_loss import ExtraLoss
from lzero_ext.algorithm.update_result import METRICS, UpdateResult
from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import resolve_settings
from lzero_ext.config.settings import PolicySettings
from lzero_ext.envs.codecs import MASK_KEY
from lzero_ext.integrations.architectures import build_model
from lzero_ext.integrations.ding.imports import POLICY_REGISTRY, Policy
from lzero_ext.replay import Batch
from lzero_ext.run.policy_state import checkpoint_of, load_into, weights_of
from lzero_ext.search import SearchResult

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
    ) -> None:
        """`settings` are those that `cfg` was made from. DI-engine's `create_policy` has only `cfg`."""
        settings = settings or resolve_settings({"policy": cfg}, report_idle=False).policy
        EfficientZero.__init__(self, settings, model, build_model, seed, extra_loss)
        Policy.__init__(self, EasyDict(cfg, cuda=self.network.device.type == "cuda"), self.network.model, enable_field)

    def _init_learn(self) -> None:
        """The three modes share what the constructor has made."""

    def _forward_learn(self, data: Batch, learning_rate: float | None = None) -> UpdateResult:
        return self.update(data, learning_rate or self.settings.learning_rate)

    def _monitor_vars_learn(self) -> list[str]:
        return list(METRICS)

    def _load_state_dict_learn(self, state_dict: Mapping[str, Any], with_learner: bool = True) -> None:
        load_into(self, state_dict, with_learner)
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
        if isinstance(data, Mapping):
            env_ids, data = list(data), list(data.values())
            if isinstance(data[0], Mapping):
                data, masks = [entry["observation"] for entry in data], [entry[MASK_KEY] for entry in data]
        values = np.stack([torch.as_tensor(row).cpu().numpy().ravel() for row in data])
        shape = len(values), self.settings.model.action_space_size or 0
        legal = np.ones(shape, np.bool_) if masks is None else np.stack([np.asarray(mask) > 0 for mask in masks])
        if not legal.any(1).all():
            raise ValueError("An action mask allows no action.")
        return range(len(values)) if env_ids is None else list(env_ids), Observations(values, legal)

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
