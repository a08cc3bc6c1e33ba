"""How far a target follows the stored steps: the settings as a kernel takes them, and the off-policy correction."""

import math
from typing import NamedTuple

import numpy as np

from lzero_ext.config.settings import Settings
from lzero_ext.fast.jit import kernel_inline
from lzero_ext.replay.storage import Storage


class TargetRule(NamedTuple):
    discount: float
    td_lambda: float
    td_steps: int
    prefix_horizon: int
    trace: bool
    corrects_first: bool  # needs search values that are those of the improved policy
    steps_per_age: float  # the age at which one TD step is dropped; inf for never
    use_root_value: bool
    search_value_start: float  # the transitions pushed before a search value can be a target; inf for never
    search_value_age: float  # and the age that it takes


def target_rule(settings: Settings) -> TargetRule:
    policy = settings.policy
    by_age = policy.off_policy_correction and policy.off_policy_method == "age"
    return TargetRule(
        discount=policy.discount_factor,
        td_lambda=policy.td_lambda,
        td_steps=policy.td_steps,
        prefix_horizon=policy.prefix_horizon,
        trace=policy.off_policy_correction and not by_age,
        corrects_first=policy.off_policy_correction and not by_age and policy.backup == "improved",
        steps_per_age=policy.off_policy_tau * settings.max_env_step if by_age else math.inf,
        use_root_value=policy.use_root_value,
        search_value_start=float({"td": math.inf, "search": 0}.get(policy.value_target, policy.mixed_value_start)),
        search_value_age=float(policy.mixed_value_age if policy.value_target == "mixed" else 0),
    )


_NEAR = 0.3  # continuous actions this far apart, of a range of 2, count as one standard deviation apart at most


@kernel_inline
def agreement(storage: Storage, parts: np.ndarray, index: int) -> float:
    """π′(stored action) / max π′, or 1 where there has been no search. For sampled actions, a mean over the parts."""
    policy, vector = storage.policies[index], storage.vectors[index]
    if not len(parts):
        return _gaussian_agreement(policy, vector)
    total = 0.0
    for part in range(len(parts) - 1):
        peak, chosen = np.float32(0), storage.slots[index].action
        for a in range(parts[part], parts[part + 1]):
            peak = max(peak, policy[a])
            chosen = a if len(vector) and vector[a] else chosen
        total += policy[chosen] / peak if peak > 0 else 1.0
    return total / (len(parts) - 1)


@kernel_inline
def _gaussian_agreement(policy: np.ndarray, action: np.ndarray) -> float:
    """After tanh, since actions that differ only far out before it are the same to the environment."""
    size, total = len(action), 0.0
    for f in range(size):
        mean, std = math.tanh(policy[f]), math.sqrt(policy[size + f])
        width = (math.tanh(policy[f] + std) - math.tanh(policy[f] - std)) / 2
        total += math.exp(-((action[f] - mean) ** 2) / (2 * (width**2 + _NEAR**2))) if std > 0 else 1.0
    return total / size
