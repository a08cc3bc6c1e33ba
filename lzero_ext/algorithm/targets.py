"""What the model is trained towards, from a batch of real steps. No imagined step enters, so chance averages out.

A `Bootstrap` gives each state's value v, and c between 0 and 1 for how far the stored action is the one that the agent
would now take. Off-policy correction shortens the return where c is low (`trace`), or where the data is old (`age`).

    Q's target   G_t = r_t + γ·((1 − λc_{t+1})·v_{t+1} + λc_{t+1}·G_{t+1}),  over at most `td_steps` steps
    V's target   (1 − c_t)·v_t + c_t·G_t

A terminal state has v = 0 and absorbs: past it, rewards and values are 0 for any action. Where the data just stops,
the return bootstraps from the last observation, and everything after it is masked.
"""

import torch
from torch import Tensor

from lzero_ext.algorithm.bootstrap import Bootstrap
from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.unroll import Targets
from lzero_ext.replay.records import Batch


def lambda_return(rewards: Tensor, discounts: Tensor, values: Tensor, traces: Tensor) -> Tensor:
    """[T, ...] each, to the first step's return [...]. `values` and `traces` belong to each step's next state."""
    onward = values[-1]
    for t in reversed(range(len(rewards))):
        onward = rewards[t] + discounts[t] * values[t].lerp(onward, traces[t])
    return onward


def make_targets(batch: Batch, bootstrap: Bootstrap, settings: PolicySettings) -> Targets:
    steps, states = slice(settings.unroll_length), slice(settings.unroll_length + 1)
    values, first_q = _value_targets(batch, bootstrap, settings)
    policies = batch.policies if bootstrap.policies is None or settings.imitates_search else bootstrap.policies
    is_reached = torch.cat([batch.is_step[:1], batch.is_step[steps]])
    return Targets(
        observations=batch.observations[states],
        actions=batch.actions[steps],
        prefixes=torch.cat([_running_sums(part) for part in batch.rewards[steps].split(settings.prefix_horizon)]),
        policies=policies[states],
        values=values,
        value_mask=is_reached.maximum(batch.is_terminal[states]),
        consistency_mask=batch.is_step[steps],
        weights=batch.weights,
        first_q=first_q,
        signs=batch.signs[steps],
        has_ended=batch.is_terminal[1:][steps],
        legal=batch.legal[steps],
        latents=None if bootstrap.latents is None else bootstrap.latents[states],
        q_penalty=bootstrap.q_penalty,
    )


def _value_targets(batch: Batch, bootstrap: Bootstrap, settings: PolicySettings) -> tuple[Tensor, Tensor]:
    """V's [K + 1, B], and Q's for the first step [B]."""
    starts, horizon, discount = settings.unroll_length + 1, settings.td_steps, settings.discount_factor

    def ahead(column: Tensor, skip: int = 0) -> Tensor:
        """[steps, B] to [td_steps, K + 1, B]: what follows each start. Past the batch's end it is 0."""
        padding = column.new_zeros(max(skip + starts + horizon - 1 - len(column), 0), column.shape[1])
        return torch.cat([column[skip:], padding]).unfold(0, starts, 1)[:horizon].transpose(1, 2)

    is_step, method = batch.is_step[:-1], settings.off_policy_method if settings.off_policy_correction else None
    agreement = is_step * bootstrap.agreement if method == "trace" else is_step
    traces = settings.td_lambda * ahead(agreement, skip=1)
    if method == "age":
        dropped_steps = (batch.ages[:starts] + 0.5) / (settings.off_policy_tau * batch.budget)  # no tie to round
        traces = traces * torch.stack([dropped_steps < horizon - 1 - t for t in range(horizon)]).float()
    values = bootstrap.values * (1 - batch.is_terminal)
    next_values = values.lerp(batch.search_values, batch.is_searched) if settings.use_root_value else values
    returns = lambda_return(ahead(batch.rewards), ahead(discount * batch.signs), ahead(next_values, skip=1), traces)

    # Without Q heads, the value of the action that the agent would now take is the search's, if it is `improved`.
    searched, is_searched = batch.search_values[:starts], batch.is_searched[:starts]
    own = values[:starts] if settings.model.num_q_heads else values[:starts].lerp(searched, is_searched)
    corrects_first = settings.model.num_q_heads or settings.backup == "improved"
    targets = own.lerp(returns, ahead(agreement if corrects_first else is_step)[0])
    if settings.value_target == "mixed":  # EfficientZero V2's
        is_old = (batch.ages[:starts] >= settings.mixed_value_age).float()
        is_searched = is_searched * is_old * (batch.stored_steps >= settings.mixed_value_start).float()
    return targets if settings.value_target == "td" else targets.lerp(searched, is_searched), returns[0]


def _running_sums(rewards: Tensor) -> Tensor:
    """`cumsum`, which is not compiled."""
    return torch.stack([rewards[: count + 1].sum(0) for count in range(len(rewards))])
