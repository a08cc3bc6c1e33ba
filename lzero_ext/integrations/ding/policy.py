"""A DI-engine Policy over the network, the learner and the search."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from easydict import EasyDict

from lzero_ext.algorithm.learner import Learner
from lzero_ext.algorithm.optimisers import OptimiserState
from lzero_ext.algorithm.update_result import METRICS, UpdateResult
from lzero_ext.algorithm.weight_average import WeightAverage
from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import settings_of_compiled
from lzero_ext.config.settings import PolicySettings
from lzero_ext.envs.codecs import MASK_KEY
from lzero_ext.envs.pool import Observations
from lzero_ext.integrations.architectures import build_model
from lzero_ext.integrations.ding.imports import POLICY_REGISTRY, Policy
from lzero_ext.model.network import Network, choose_device
from lzero_ext.model.protocol import check_model
from lzero_ext.model.reward_scale import RewardScale
from lzero_ext.replay import Batch
from lzero_ext.resumable import Resumable
from lzero_ext.run.checkpoint import CHECKPOINT_FORMAT
from lzero_ext.run.checkpoint_checks import fitting_checkpoint
from lzero_ext.run.isolation import Stream, generator, search_threads
from lzero_ext.search import Lookahead, Searcher, SearchResult

POLICY_TYPE = "lzero_ext_efficientzero"


@POLICY_REGISTRY.register(POLICY_TYPE)
class EfficientZeroPolicy(Policy, Resumable):
    """The collect and eval modes take `Observations` and give a `SearchResult`, with values in the user's units.

    They also take DI-engine's {env_id: observation}, or LightZero's batch with `action_mask`, and then give
    {env_id: {"action": ...}}.
    """

    config: ClassVar[dict[str, Any]] = plain(PolicySettings().model_dump())
    saved = ("reward_scale", "_exploration")

    def __init__(self, cfg: EasyDict, model: Any = None, enable_field: Any = None, seed: int = 0) -> None:
        self.settings = settings = settings_of_compiled({"policy": cfg}).policy
        averages = model is None and settings.weight_averaging > 0  # a user's model acts with the weights that it shows
        if model is None:
            model = build_model(settings)
        else:
            check_model(model, settings)
        device = choose_device(settings, model)
        self.network = Network(model, settings, device)
        self.reward_scale = RewardScale(settings)
        self._searcher = self._eval_searcher = Searcher(self.network, settings, search_threads(settings))
        self._average = WeightAverage(self.network, settings) if averages else None
        if self._average:
            self._eval_searcher = Searcher(self._average.network, settings, search_threads(settings))
        self._exploration = generator(seed, Stream.EXPLORATION)
        self._latest: dict[str, Any] | None = None
        super().__init__(EasyDict(cfg, cuda=device.type == "cuda"), model, enable_field)

    def describe(self) -> str:
        """Where the work runs, and why not on the compiled path if it does not."""
        search = "fused search" if self._searcher.is_fused else "search through torch"
        update = "fused updates" if self.learner.is_fused else "autograd updates"
        obstacle = self.network.why_not_compiled()
        reason = f" (the model is not compiled because {obstacle})" if obstacle else ""
        return f"on {self.network.device.type}, with {search} and {update}{reason}"

    def observe(self, observations: np.ndarray) -> None:
        """Update the input statistics."""
        self.network.observe(observations)
        if self._average:
            self._average.note_new_statistics()

    def plan(self, observation: Observations) -> Lookahead:
        """What the search behind the eval mode finds for one observation."""
        if self._average:
            self._average.current()
        return self._eval_searcher.look_ahead(*observation, self.reward_scale.value)

    def use_for_now(self, checkpoint: Mapping[str, Any]) -> None:
        """Put other weights in use until `restore_latest`."""
        latest = self._latest or self._state_dict_learn()
        self._load_state_dict_learn(checkpoint)
        self._latest, self._borrowed_step = latest, checkpoint["last_step"]

    @property
    def borrowed_step(self) -> int | None:
        """Where in the run the weights of `use_for_now` are from."""
        return self._borrowed_step if self._latest else None

    def restore_latest(self) -> None:
        if self._latest:
            self._load_state_dict_learn(self._latest)

    def state(self) -> dict[str, Any]:
        return super().state() | {"checkpoint": self._state_dict_learn()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._load_state_dict_learn(state["checkpoint"])
        self.learner.updates = state["checkpoint"]["last_iter"]
        super().restore(state)

    def _init_learn(self) -> None:
        self.learner = Learner(self.network, self.settings)

    def _forward_learn(self, data: Batch, learning_rate: float | None = None) -> UpdateResult:
        self.reward_scale.settle()
        result = self.learner.update(data, learning_rate or self.settings.learning_rate)
        if self._average:
            self._average.update(self.learner.optimiser.steps)
        return result

    def _monitor_vars_learn(self) -> list[str]:
        return list(METRICS)

    def _state_dict_learn(self) -> dict[str, Any]:
        optimiser, state = self.learner.optimiser.state(), self._state_dict_eval()
        has_target, latest = self.learner.target is not self.network, state.get("latest_model", state["model"])
        return state | {
            "target_model": _snapshot(self.learner.target.model.state_dict()) if has_target else latest,
            "optimizer": {
                "type": self.settings.optim_type,
                "steps": optimiser.steps,
                "first": _snapshot(optimiser.first),
                "second": _snapshot(optimiser.second),
            },
            "last_iter": self.learner.updates,
        }

    def _load_state_dict_learn(self, state_dict: Mapping[str, Any]) -> None:
        state = fitting_checkpoint(state_dict, self.network.model, self.settings)
        self._load_state_dict_eval(state)
        if self.learner.target is not self.network:
            self.learner.target.model.load_state_dict(state.get("target_model", state["model"]))
        saved = state.get("optimizer", {})
        if saved.get("type") != self.settings.optim_type:  # another optimiser's moments would mislead this one
            saved = {"steps": 0, "first": {}, "second": {}}
        self.learner.optimiser.load_state(OptimiserState(saved["steps"], saved["first"], saved["second"]))

    def _state_dict_eval(self) -> dict[str, Any]:
        """`model` holds the weights that play."""
        latest = _snapshot(self.network.model.state_dict())
        weights = {"model": latest}
        if self._average:
            weights = {"model": _snapshot(self._average.current().model.state_dict()), "latest_model": latest}
        return weights | {
            "format_version": CHECKPOINT_FORMAT,
            "settings": {"policy": plain(self.settings.model_dump())},
            "reward_scale": {"value": self.reward_scale.value, "settled": self.reward_scale.settled},
        }

    def _load_state_dict_eval(self, state_dict: Mapping[str, Any]) -> None:
        state = fitting_checkpoint(state_dict, self.network.model, self.settings)
        self.network.model.load_state_dict(
            state.get("latest_model", state["model"]) if self._average else state["model"]
        )
        if self._average:
            self._average.network.model.load_state_dict(state["model"])
        if "reward_scale" in state:
            self.reward_scale.value, self.reward_scale.settled = (
                state["reward_scale"][k] for k in ("value", "settled")
            )
        self._latest = None

    _state_dict_collect, _load_state_dict_collect = _state_dict_eval, _load_state_dict_eval

    def _init_collect(self) -> None:
        """The modes share one search."""

    _init_eval = _init_collect

    def _forward_collect(
        self, data: Any, action_mask: Any = None, temperature: float = 1.0, epsilon: float = 0.0, **lightzero: Any
    ) -> Any:
        env_ids, batch = self._as_batch(data, action_mask, lightzero.get("ready_env_id"))
        return self._answer(env_ids, self._searcher.explore(*batch, self._exploration, temperature, epsilon))

    def _forward_eval(self, data: Any, action_mask: Any = None, to_play: Any = None, ready_env_id: Any = None) -> Any:
        env_ids, batch = self._as_batch(data, action_mask, ready_env_id)
        if self._average:
            self._average.current()
        return self._answer(env_ids, self._eval_searcher.search(*batch))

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

    def _answer(self, env_ids: Sequence[int] | None, result: SearchResult) -> Any:
        for values in (result.value, result.network_value, result.q_values):
            values *= self.reward_scale.value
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

    def _process_transition(self, obs: Any, policy_output: Any, timestep: Any) -> dict[str, Any]:
        return {"obs": obs, "next_obs": timestep.obs, "reward": timestep.reward, "done": timestep.done, **policy_output}

    def _get_train_sample(self, transitions: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Unrolls are cut by the replay buffer when it is sampled."""
        return transitions


def _snapshot(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Compact copies on the CPU. The originals may be views of one flat array, and go on changing."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
