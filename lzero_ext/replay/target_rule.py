"""The settings that shape targets, as the plain numbers that a kernel can take."""

import math
from typing import NamedTuple

from lzero_ext.config.settings import Settings


class TargetRule(NamedTuple):
    discount: float
    td_lambda: float
    td_steps: int
    prefix_horizon: int
    trace: bool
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
        steps_per_age=policy.off_policy_tau * settings.max_env_step if by_age else math.inf,
        use_root_value=policy.use_root_value,
        search_value_start=float({"td": math.inf, "search": 0}.get(policy.value_target, policy.mixed_value_start)),
        search_value_age=float(policy.mixed_value_age if policy.value_target == "mixed" else 0),
    )
