"""The section `policy`."""

from typing import Annotated, Literal

from pydantic import Field

from lzero_ext.config.model_settings import ModelSettings
from lzero_ext.config.section import Count, Fraction, Natural, NonNegative, Positive, Section, setting

_SCALED_WIN = 10.0  # about what the reward scale makes of a game's one reward
_ACTING_SIMULATIONS: dict[str | None, int] = {
    "graph": 5000,
    "rollouts": 256,
}  # a graph's search stops when it has found a way


class EpsilonSettings(Section):
    eps_greedy_exploration_in_collect: bool = setting(False, "Collect a random legal action with probability ε.")
    type: Literal["linear", "exp"] = setting("linear", "Shape of ε's decay: `linear` or `exp`.")
    start: Fraction = setting(1.0, "ε at the first step.")
    end: Fraction = setting(0.05, "ε after the decay.")
    decay: Count = setting(100_000, "The decay's length in environment steps (for `exp`, its time constant).")


class PolicySettings(Section):
    model: ModelSettings = ModelSettings()
    eps: EpsilonSettings = EpsilonSettings()

    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "`cpu`, `cuda` or `auto`. `auto` uses any GPU for screens, and for a model that is not compiled."
    )
    cuda: bool = setting(True, "LightZero's key. `false` keeps `device: auto` on the CPU.")
    num_threads: Count | None = setting(None, "The most threads for the kernels and for torch. Unset: by the cores.")
    fused_search: bool = setting(True, "Compile the search with its model, on a GPU too. `false`: call it in torch.")
    fused_update: bool = setting(True, "Compile the update, or make it a CUDA graph. `false`: use plain autograd.")
    mixed_precision: bool = setting(True, "Update less exactly where that is quicker: on CUDA, or for screens.")

    plan_with: Literal["auto", "model", "environment"] = setting(
        "auto",
        "Search in the latent `model`, or in copies of the `environment`. `auto`: in learnt rules, once trusted.",
    )
    rule_simulations: Annotated[int, Field(ge=1, le=10_000)] = setting(
        128, "The most steps in the learnt rules for each real step of training, on average."
    )
    imagined_share: Annotated[float, Field(ge=0, lt=1)] = setting(
        0.5, "The most of a batch that is steps from the searches in learnt rules or a simulator."
    )
    simulator_search: Literal["tree", "graph", "rollouts"] | None = setting(
        None, "The search in a simulator: a `tree`, a `graph` or `rollouts`. Unset: as `suitable_search` says."
    )
    suitable_search: Literal["tree", "graph", "rollouts"] | None = setting(
        None, "Read from the environment, by trying its copies."
    )
    rollout_steps: Count = setting(8, "`rollouts`: the steps that a simulation plays, before a value takes over.")
    search: Literal["gumbel", "puct"] = setting("gumbel", "The search algorithm: `gumbel` or `puct`.")
    num_simulations: Annotated[int, Field(ge=1, le=10_000)] = setting(16, "Simulations per search.")
    eval_num_simulations: Annotated[int, Field(ge=1, le=100_000)] | None = setting(
        None, "The same in evaluation, `deploy` and `act`. Unset: as many, or more in rules or a simulator."
    )
    backup: Literal["improved", "mean"] = setting(
        "improved",
        "A node's value: that of its `improved` policy, or the `mean` over its simulations, as in the paper.",
    )
    search_weight: Fraction = setting(0.5, "The search's share in an action's value. The Q heads have the rest.")
    prior_temperature: Positive = setting(2.0, "The search divides the network's policy logits by this.")
    max_num_considered_actions: Count = setting(8, "Gumbel: root actions that enter sequential halving.")
    max_inner_actions: Count = setting(64, "Below the root, a latent search keeps so many of the likeliest actions.")
    gumbel_visit_offset: NonNegative = setting(50.0, "Gumbel: c_visit in σ(Q) = (c_visit + most visits) · c_scale · Q.")
    gumbel_value_scale: NonNegative = setting(0.1, "Gumbel: c_scale in the same formula.")
    pb_c_init: NonNegative = setting(1.25, "PUCT: the exploration constant c₁.")
    pb_c_base: Positive = setting(19_652.0, "PUCT: the exploration constant c₂.")
    root_dirichlet_alpha: Positive = setting(0.3, "PUCT: concentration of the Dirichlet noise at the root.")
    root_noise_weight: Fraction = setting(0.25, "PUCT: the weight of that noise in the root's prior.")
    value_delta_max: Positive = setting(0.3, "The smallest range that normalises Q values, in scaled reward units.")
    num_sampled_actions: Annotated[int, Field(ge=2, le=1024)] = setting(16, "Sampled actions: candidates at the root.")
    num_inner_sampled_actions: Annotated[int, Field(ge=1, le=1024)] = setting(2, "Candidates at every other node.")
    wide_sample_share: Fraction = setting(0.5, "The share of root candidates that is drawn from a widened policy.")
    wide_sample_spread: Positive = setting(3.0, "The factor that widens its standard deviation or temperature.")
    blind_sample_share: Fraction = setting(0.25, "The share of root candidates that is drawn without using the policy.")
    sampled_policy_target: Literal["auto", "weighted", "best"] = setting(
        "auto", "Train the policy on all candidates, `weighted` by π′, or on the `best`. `auto`: all for a 1-D action."
    )

    random_collect_steps: Natural = setting(200, "The warm-up: steps of random play before learning starts.")
    random_collect_episode_num: Natural | None = setting(None, "Warm up for this many episodes instead.")
    max_action_hold: Count = setting(32, "A random action is repeated for up to this many steps. 1: never.")
    random_action_share: Fraction = setting(
        0.3, "The initial share of random steps. It is higher while no goal is known, and falls with time. 0: none."
    )
    episode_cut_share: Fraction = setting(
        0.0, "If rewards are dense and nothing terminates, cut episodes at this share of the steps so far. 0: never."
    )
    fixed_temperature_value: NonNegative = setting(1.0, "Exploration temperature in collection. 0 is greedy.")
    manual_temperature_decay: bool = setting(False, "Use temperature 1, 0.5 from 50% of the run, and 0.25 from 75%.")
    threshold_training_steps_for_final_temperature: Count | None = setting(
        None, "The length of the temperature schedule in updates. Unset: it lasts `max_env_step` steps."
    )
    replay_ratio: Positive = setting(0.5, "Gradient updates per environment step.")
    update_per_collect: Count | None = setting(None, "Updates after each collection phase, instead of `replay_ratio`.")
    n_sample: Count | None = setting(None, "Steps in a collection phase. Unset: one in each environment.")
    n_episode: Count | None = setting(None, "Instead, end a collection phase after this many episodes.")
    weight_averaging: Fraction = setting(
        0.05,
        "Evaluate and act with the weights averaged over about this share of the updates. 0: the latest weights.",
    )
    eval_freq: Count | None = setting(
        None, "Updates between evaluations. Unset: more as the run goes on. Each `train` call also ends with one."
    )

    discount_factor: Annotated[float, Field(gt=0, le=1)] = setting(0.99, "The discount γ.")
    detect_time_limit: bool = setting(
        True, "If an input shows when the time is up, treat the truncation there as the task's end."
    )
    reward_scale: Positive | None = setting(None, "Training divides rewards by this. Unset: chosen from the data.")
    num_unroll_steps: Annotated[int, Field(ge=1, le=100)] = setting(
        3, "Steps of the model's unroll in training, plus one if the value prefix is reset after just as many."
    )
    use_value_prefix: bool = setting(False, "Predict sums of rewards with an LSTM, rather than single rewards.")
    lstm_horizon_len: Count = setting(3, "Steps after which the value prefix and its LSTM are reset.")
    td_steps: Annotated[int, Field(ge=1, le=1000)] = setting(8, "The longest horizon of a value target.")
    td_lambda: Fraction = setting(0.97, "λ of the value target. 1 gives plain n-step returns.")
    horizon_annealing: Natural = setting(
        0, "Over so many updates, `td_steps` falls to 3, and the targets' γ rises from 0.97. 0: neither."
    )
    off_policy_correction: bool = setting(True, "Shorten the value target's horizon where the data is off-policy.")
    off_policy_method: Literal["trace", "age"] = setting(
        "trace", "`trace` shortens it where the latest search disagrees with the stored action, and `age` for old data."
    )
    off_policy_tau: Positive = setting(0.3, "`age`: the horizon loses a step per this share of `max_env_step` in age.")
    advantage_learning: bool = setting(True, "Listed actions: widen the gaps between Qs that their errors would hide.")
    adapt_to_chance: bool = setting(True, "Where steps cannot be predicted, shorten the returns and explore more.")
    q_head_reduction: Literal["auto", "mean", "min"] = setting(
        "auto", "Continuous actions: go by the Q heads' `mean` or `min`. `auto`: `min` once an episode has terminated."
    )
    use_root_value: bool = setting(False, "Bootstrap from stored search values rather than from the network.")
    value_target: Literal["td", "search", "mixed"] = setting(
        "td", "`td` is the λ-return, `search` the latest search's value, and `mixed` the latter for old data only."
    )
    mixed_value_start: Natural = setting(10_000, "`mixed`: use search values only after this many training steps.")
    mixed_value_age: Natural = setting(5_000, "`mixed`: use search values only for data at least this many steps old.")
    use_target_network: bool = setting(True, "Bootstrap and reanalyse with a delayed copy of the network.")
    target_update: Literal["average", "copy"] = setting(
        "average", "The target network is a moving `average` of the weights, or a `copy` that is renewed now and then."
    )
    target_update_freq: Count = setting(10, "The updates that this average spans, or that lie between two copies.")
    explore_with_target: bool = setting(False, "Collect with the target network, which changes its mind less often.")
    use_reanalyze: bool = setting(False, "Refresh targets by searching stored positions again, oldest search first.")
    reanalyze_interval: Count = setting(16, "Updates between reanalyses.")
    reanalyze_batch_size: Count = setting(512, "Positions in one reanalysis.")
    reanalyze_noise: bool = setting(True, "Add exploration noise at the root in reanalysis too.")

    replay_buffer_size: Count | None = setting(
        None,
        "The replay buffer's capacity in observations. Unset: 1,000,000, but at most 2 GB or half the memory, "
        "and more if the data that you give needs it.",
    )
    use_priority: bool = setting(False, "Use prioritised replay.")
    priority_prob_alpha: Fraction = setting(0.6, "α: sampling is proportional to the priority to this power.")
    priority_prob_beta: Fraction = setting(0.4, "The importance weights' first β. It rises to 1 at `max_env_step`.")
    max_priority: Positive | None = setting(None, "The highest priority allowed, in scaled reward units.")
    use_max_priority_for_new_data: bool = setting(
        True, "New data gets the buffer's highest priority. `false`: the gap between network and search value."
    )
    max_use: Annotated[int, Field(ge=1, le=65_535)] | None = setting(
        None, "How often a transition may be sampled. When all are used up, learning waits for new data."
    )

    batch_size: Annotated[int, Field(ge=2, le=1_000_000)] = setting(64, "Sampled positions per update.")
    freeze_batch_norm: bool = setting(
        False, "LightZero's models: do not update BatchNorm statistics. Loading one of its MLPs turns this on."
    )
    use_augmentation: bool = setting(False, "Augment the images in training batches.")
    augmentation: tuple[Literal["shift", "intensity"], ...] = setting(
        ("shift", "intensity"), "`shift` moves an image by up to 1/24 of its side. `intensity` scales it by about 5%."
    )
    optim_type: Literal["AdamW", "Adam", "SGD"] = setting("AdamW", "The optimiser: `AdamW`, `Adam` or `SGD`.")
    learning_rate: Positive = setting(3e-3, "The initial learning rate.")
    lr_decay_updates: Count | None = setting(
        2000, "The learning rate decays as 1/√(1 + updates / this), down to a tenth. `null` keeps it constant."
    )
    piecewise_decay_lr_scheduler: bool = setting(False, "Instead, scale it by 0.1 from half-way and 0.01 from the end.")
    threshold_training_steps_for_final_lr: Count | None = setting(
        None, "The length of the piecewise schedule in updates. Unset: it lasts `max_env_step` steps."
    )
    cos_lr_scheduler: bool = setting(False, "Instead, let it fall to 0 along a cosine over a million updates.")
    weight_decay: NonNegative = setting(1e-4, "Weight decay.")
    momentum: Annotated[float, Field(ge=0, lt=1)] = setting(0.9, "SGD's momentum, or Adam's β₁.")
    adam_epsilon: Positive = setting(1e-8, "Adam's ε. Weights whose gradients are smaller than it move more slowly.")
    grad_clip_value: Positive = setting(5.0, "The gradient's norm is clipped to this.")
    target_smoothing: Annotated[int, Field(ge=0, le=100)] = setting(
        1, "How many times value and prefix targets are smoothed over neighbouring bins. Their mean is unchanged."
    )
    policy_loss_weight: NonNegative = setting(0.25, "Weight of the policy loss.")
    policy_entropy_weight: Annotated[float, Field(ge=0, lt=1)] = setting(0.0, "Weight of the entropy bonus.")
    value_loss_weight: NonNegative = setting(0.5, "Weight of the value loss.")
    reward_loss_weight: NonNegative = setting(0.5, "Weight of the value prefix loss.")
    consistency_target: Literal["latent", "state", "change"] = setting(
        "latent", "Consistency compares each `latent` itself, a projection of that `state`, or one of its `change`."
    )
    motion_loss_weight: NonNegative = setting(0.0, "Images: weight of the loss for predicting which regions changed.")
    q_loss_weight: NonNegative = setting(0.5, "Weight of the Q heads' loss.")
    ssl_loss_weight: NonNegative = setting(4.0, "Weight of the consistency loss.")

    @property
    def prefix_horizon(self) -> int:
        """A plain reward is a value prefix that is reset at every step."""
        return self.lstm_horizon_len if self.use_value_prefix else 1

    @property
    def unroll_length(self) -> int:
        """One longer where the step after the value prefix's reset would just be left out, and so never be trained."""
        return self.num_unroll_steps + (self.num_unroll_steps == self.prefix_horizon > 1)

    @property
    def path_length(self) -> int:
        """The real steps in a batch. Q heads learn from the first step's return alone, so they need fewer."""
        steps = self.unroll_length, self.td_steps
        return max(steps) if self.model.num_q_heads else sum(steps)

    @property
    def has_plain_returns(self) -> bool:
        """Whether they are n-step returns, which no value on the way enters."""
        return self.td_lambda == 1 and not self.off_policy_correction

    @property
    def judges_last_state_only(self) -> bool:
        """Whether only the end of each return needs the target network, which saves encoding the other states."""
        needs_more = self.trains_consistency or self.adapt_to_chance or self.learns_from_imagined
        is_plain = self.has_plain_returns and self.td_steps >= self.unroll_length
        return self.model.num_q_heads > 0 and is_plain and not needs_more

    @property
    def for_acting(self) -> "PolicySettings":
        count = self.eval_num_simulations or max(
            self.num_simulations, _ACTING_SIMULATIONS.get(self.search_in_copies, 1)
        )
        changes: dict[str, object] = {"num_simulations": count}
        if self.uses_simulator:  # it may well find what the network has ruled out
            changes["max_num_considered_actions"] = max(self.max_num_considered_actions, count // 8)
        elif not self.model.learns_rules and (more := count / self.num_simulations) > 1:
            # Visits cannot make Q surer than a latent model is, so the prior keeps the say that it had in training.
            changes["gumbel_visit_offset"] = self.gumbel_visit_offset * more
            changes["gumbel_value_scale"] = self.gumbel_value_scale / more
        if self.model.learns_rules and self.model.players == 2:
            # Deep in a tree, the best of many noisy values is too hopeful, and a small lead must not end the looking.
            changes |= {"backup": "mean", "value_delta_max": max(self.value_delta_max, _SCALED_WIN)}
        if self.rolls_out and self.model.num_q_heads and not self.model.samples_actions:
            changes["gumbel_value_scale"] = 1000 * self.gumbel_value_scale  # Q has had its say, so the prior has none
        return self.model_copy(update=changes)

    @property
    def for_monitoring(self) -> "PolicySettings":
        """For the evaluations in training. With as many rollouts as in acting, they would take most of its time."""
        count = self.eval_num_simulations or self.num_simulations
        return self.model_copy(update={"eval_num_simulations": count})

    @property
    def rolls_out(self) -> bool:
        return self.search_in_copies == "rollouts"

    @property
    def search_in_copies(self) -> str | None:
        return (self.simulator_search or self.suitable_search or "tree") if self.uses_simulator else None

    @property
    def uses_simulator(self) -> bool:
        return self.plan_with == "environment"

    @property
    def plans_in_rules(self) -> bool:
        """If the observations turn out to be discrete, and the rules right."""
        is_default = self.model.num_q_heads > 0 and self.search == "gumbel" and not self.model.reads_past
        return self.plan_with == "auto" and is_default and not self.model.samples_actions

    @property
    def learns_from_imagined(self) -> bool:
        return self.imagined_share > 0 and self.model.num_q_heads > 0 and (self.plans_in_rules or self.uses_simulator)

    @property
    def imitates_search(self) -> bool:
        """Whether the policy learns from the search although there are Q heads."""
        return self.use_reanalyze or self.search_in_copies == "graph"

    @property
    def climbs_q(self) -> bool:
        return bool(self.model.num_q_heads and self.model.continuous_action_space)

    @property
    def widens_gaps(self) -> bool:
        return self.advantage_learning and not self.model.samples_actions

    @property
    def trains_consistency(self) -> bool:
        return self.model.self_supervised_learning_loss and self.ssl_loss_weight > 0

    @property
    def projects(self) -> bool:
        return self.trains_consistency and self.consistency_target != "latent"

    @property
    def learns_best_candidate(self) -> bool:
        is_single = self.model.action_space_size == 1
        return self.sampled_policy_target == "best" or (self.sampled_policy_target == "auto" and not is_single)

    @property
    def trains_motion(self) -> bool:
        has_head = self.model.images and not (self.model.spatial_latent or self.model.is_lightzero)
        return bool(has_head) and self.motion_loss_weight > 0
