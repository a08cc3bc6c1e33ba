"""Every setting, with its default, range and help text. Keys keep LightZero's names where it has one."""

import math
import sys
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from lzero_ext.config.env_arguments import as_stored

__all__ = [
    "AtariSettings", "EnvSettings", "EpsilonSettings", "Image", "LogSettings", "ManagerSettings",
    "ModelSettings", "PolicySettings", "RaySettings", "SaveSettings", "Settings",
]  # fmt: skip

LARGEST_GRID = 10  # an image with no longer side is never downsampled or shifted: its cells are things, not pixels

Count = Annotated[int, Field(ge=1, lt=2**31)]
Natural = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=16_384)]
Bins = Annotated[int, Field(ge=3, le=16_384)]


def setting(default: Any, help_text: str) -> Any:
    return Field(default, description=help_text)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        """Match choices and `none` in any letter case, and do not take `true` for the number 1."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        if get_origin(annotation) is Literal and isinstance(value, str):
            return {choice.lower(): choice for choice in get_args(annotation)}.get(value.lower(), value)
        is_optional = type(None) in get_args(annotation) and info.field_name not in ("exp_name", "env_id")
        if is_optional and isinstance(value, str) and value.lower() in ("none", "null"):
            return None
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise ValueError("this setting is not a switch")
        return value


class ManagerSettings(Section):
    type: Literal["base", "subprocess"] = setting("base", "`subprocess` gives each environment its own process.")
    step_timeout: Count | None = setting(None, "An environment step longer than this many seconds ends the run.")
    reset_timeout: Count | None = setting(None, "The same limit for an environment reset.")
    context: Literal["auto", "fork", "forkserver", "spawn"] = setting(
        "auto", "How those processes start. `auto`: `fork` on Linux, else `spawn`, which CUDA in an environment needs."
    )

    @property
    def start_method(self) -> str:
        return self.context.replace("auto", "fork" if sys.platform == "linux" else "spawn")


class AtariSettings(Section):
    preprocess: bool = setting(True, "Apply the Atari 100k preprocessing. `false` uses the environment as registered.")
    screen_size: Annotated[int, Field(ge=8, le=210)] = setting(48, "Frames are resized to a square with this side.")
    gray_scale: bool = setting(True, "Use grey frames rather than colour.")
    noop_max: Natural = setting(30, "A game starts with up to this many no-op frames.")
    sticky_actions: Fraction = setting(0.0, "The probability that a frame repeats the previous frame's action.")
    episode_life: bool = setting(True, "In training, a lost life ends the episode, and the next continues the game.")
    clip_rewards: bool = setting(True, "In training, a reward is replaced by its sign.")


class EnvSettings(Section):
    env_id: str | None = setting(None, "The Gymnasium id.")
    kwargs: dict[str, Any] = setting({}, "Keyword arguments for `gymnasium.make`, or for your `env=` function.")
    collector_env_num: Count = setting(4, "The number of parallel environments for training.")
    evaluator_env_num: Count = setting(10, "The number of parallel environments for evaluation.")
    n_evaluator_episode: Count = setting(10, "Episodes in one evaluation, unless its seeds are given.")
    eval_seeds: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)] | None = setting(
        None, "Evaluate in training on one episode for each of these seeds. Unset: on new seeds each time."
    )
    eval_kwargs: dict[str, Any] = setting({}, "Keyword arguments that replace those of `kwargs` for evaluation.")
    stop_value: float | None = setting(None, "Stop training when an evaluation's mean score reaches this.")
    collect_max_episode_steps: Count | None = setting(None, "Truncate training episodes at this length.")
    eval_max_episode_steps: Count | None = setting(
        None, "Cut evaluation episodes here. Unset: the registered time limit, or 10,000 if there is none."
    )
    action_repeat: Count = setting(1, "Play each action this many times. They count as one step, with summed rewards.")
    manually_discretization: bool = setting(False, "Discretise a Box of actions into evenly spaced values.")
    each_dim_disc_size: Annotated[int, Field(ge=2, le=1024)] = setting(11, "Values per dimension when discretising.")
    max_listed_actions: Annotated[int, Field(ge=1, le=4096)] = setting(
        4096, "The search lists up to this many combinations of a multi-part action, and otherwise samples."
    )
    image_layout: Literal["auto", "channels_first", "channels_last"] = setting(
        "auto", "The axis order of images: `channels_first`, `channels_last`, or `auto` to guess from the shape."
    )
    battle_mode: Literal["self_play_mode", "play_with_bot_mode"] = setting(
        "self_play_mode",
        "Games: train against itself, or with `play_with_bot_mode`, against the evaluation's opponent.",
    )
    allow_changed_spaces: bool = setting(False, "Load weights or data although the spaces differ from the stored ones.")
    manager: ManagerSettings = ManagerSettings()
    atari: AtariSettings = AtariSettings()

    @field_validator("kwargs", "eval_kwargs")
    @classmethod
    def _as_stored(cls, value: dict[str, Any], info: ValidationInfo) -> Any:
        return as_stored(value, f"env.{info.field_name}")


class Image(Section):
    """An image among the observations. Its channels may come before the two sides, after them, or both."""

    shape: tuple[Count, Count, Count, Count]  # channels before, height, width, channels after
    as_bytes: bool  # stored as uint8 rather than float32
    peak: Positive  # the largest stored value that its space allows, or 1 if there is none

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_bytes(self) -> int:
        return self.size * (1 if self.as_bytes else 4)


class ModelSettings(Section):
    observation_shape: Count | tuple[Count, ...] | None = setting(None, "Read from the environment; checked if given.")
    action_space_size: Count | None = setting(None, "Read from the environment; checked if given.")
    continuous_action_space: bool | None = setting(None, "Read from the environment; checked if given.")
    action_counts: tuple[Count, ...] | None = setting(None, "Read from the environment: choices per sampled part.")
    images: tuple[Image, ...] | None = setting(None, "Read from the environment: its images' shapes and storage.")
    players: Literal[1, 2] = setting(1, "Read from the environment.")
    reads_player: bool | None = setting(
        None, "Games: the model is told whose turn it is. Unset: if nothing else shows it."
    )
    architecture: Literal["lzero-ext", "lightzero"] = setting(
        "lzero-ext", "The network's design. `lightzero` is LightZero's, which its checkpoints select. It runs in torch."
    )
    model_type: Literal["auto", "mlp", "conv"] = setting(
        "auto", "`conv` encodes images with convolutions, and `mlp` flattens them. `auto`: `conv` if there are any."
    )
    frame_stack_num: Annotated[int, Field(ge=1, le=64)] = setting(1, "Consecutive observations in one input.")
    normalize_observations: bool = setting(True, "Standardise each input with its running mean and deviation.")
    num_channels: Annotated[int, Field(ge=2, le=4096)] = setting(32, "Images: channels of the convolutions.")
    num_encoder_blocks: Annotated[int, Field(ge=0, le=64)] = setting(1, "Images: the encoder's residual blocks.")
    spatial_latent: bool = setting(False, "Images: use the paper's model, with a feature map as latent. For GPUs.")
    latent_state_dim: Width = setting(64, "Width of the latent state, the encoder and the dynamics.")
    num_res_blocks: Annotated[int, Field(ge=1, le=64)] = setting(1, "Residual blocks in the dynamics.")
    lstm_hidden_size: Width = setting(32, "Width of the value prefix's LSTM.")
    reward_from_action: bool = setting(False, "The value prefix head also reads the action and the previous latent.")
    reward_head_hidden_channels: tuple[Width, ...] = setting((32,), "Hidden layers of the value prefix head.")
    value_head_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the value head.")
    policy_head_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the policy head.")
    num_q_heads: Annotated[int, Field(ge=0, le=16)] = setting(
        2, "Heads that learn Q from real steps, and that the search starts from. 0: none, as in the paper."
    )
    q_head_hidden_channels: Annotated[tuple[Width, ...], Field(min_length=1)] = setting(
        (128, 128), "Hidden layers of each Q head."
    )
    projector_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the consistency projector.")
    predictor_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the consistency predictor.")
    projection_dim: Width = setting(64, "Width of the projections that consistency compares.")
    support_scale: Positive = setting(20.0, "The value bins span ± this, after the value transform h.")
    reward_support_scale: Positive | None = setting(None, "The same for the value prefix. Unset: `support_scale`.")
    unbiased_support: bool = setting(True, "Compute two-hot weights and means before h. `false`: after, as the paper.")
    value_support_size: Bins = setting(51, "The number of value bins.")
    reward_support_size: Bins = setting(51, "The number of value prefix bins.")
    self_supervised_learning_loss: bool = setting(True, "Train with the self-supervised consistency loss.")
    norm_type: Literal["BN", "LN"] = setting("BN", "LightZero's MLP: batch (`BN`) or layer (`LN`) normalisation.")
    discrete_action_encoding_type: Literal["one_hot", "not_one_hot"] = setting(
        "one_hot", "LightZero's models: the dynamics read an action as a one-hot vector, or as one number."
    )
    state_norm: bool = setting(False, "LightZero's models: rescale each latent state to the range 0 to 1.")
    res_connection_in_dynamics: bool = setting(True, "LightZero's MLP: use a residual connection in the dynamics.")
    sim_norm: bool = setting(True, "LightZero's MLP: use GELU and SimNorm in the encoder, as since its version 0.1.0.")
    downsample: bool = setting(True, "LightZero's image model: shrink each side to a sixteenth, or from 64 to 8.")
    reward_head_channels: Width = setting(16, "LightZero's image model: channels of the value prefix head.")
    value_head_channels: Width = setting(16, "LightZero's image model: channels of the value head.")
    policy_head_channels: Width = setting(16, "LightZero's image model: channels of the policy head.")

    @property
    def is_lightzero(self) -> bool:
        return self.architecture == "lightzero"

    @property
    def samples_actions(self) -> bool:
        return bool(self.continuous_action_space or self.action_counts)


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
        "auto", "`cpu`, `cuda` or `auto`. `auto` uses the CPU for the compiled default model, and otherwise any GPU."
    )
    cuda: bool = setting(True, "LightZero's key. `false` keeps `device: auto` on the CPU.")
    num_threads: Count | None = setting(None, "Threads for torch and the compiled search. Unset: chosen automatically.")
    fused_search: bool = setting(True, "Compile the model into the search where possible. `false`: call it in torch.")
    fused_update: bool = setting(True, "Compile the gradient update where possible. `false`: use torch's autograd.")
    mixed_precision: bool = setting(True, "On CUDA, run the update in bfloat16 if the GPU supports it.")

    search: Literal["gumbel", "puct"] = setting("gumbel", "The search algorithm: `gumbel` or `puct`.")
    num_simulations: Annotated[int, Field(ge=1, le=10_000)] = setting(16, "Simulations per search.")
    backup: Literal["improved", "mean"] = setting(
        "improved",
        "A node's value: that of its `improved` policy, or the `mean` over its simulations, as in the paper.",
    )
    search_weight: Fraction = setting(0.5, "The search's share in an action's value. The Q heads have the rest.")
    prior_temperature: Positive = setting(2.0, "The search divides the network's policy logits by this.")
    max_num_considered_actions: Count = setting(8, "Gumbel: root actions that enter sequential halving.")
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
        0.3, "The first share of random steps. It is higher while no goal is known, and falls with time. 0: none."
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
    adapt_discount: bool = setting(
        True, "Lower γ to 1 − 3/L, or 0.95, if episodes are cut after L steps. Off if you give `discount_factor`."
    )
    reward_scale: Positive | None = setting(None, "Training divides rewards by this. Unset: chosen from the data.")
    num_unroll_steps: Annotated[int, Field(ge=1, le=100)] = setting(
        3, "Steps of the model's unroll in training, plus one if the value prefix is reset after just as many."
    )
    use_value_prefix: bool = setting(False, "Predict sums of rewards with an LSTM, rather than single rewards.")
    lstm_horizon_len: Count = setting(3, "Steps after which the value prefix and its LSTM are reset.")
    td_steps: Annotated[int, Field(ge=1, le=1000)] = setting(16, "The longest horizon of a value target.")
    td_lambda: Fraction = setting(0.97, "λ of the value target. 1 gives plain n-step returns.")
    off_policy_correction: bool = setting(True, "Shorten the value target's horizon where the data is off-policy.")
    off_policy_method: Literal["trace", "age"] = setting(
        "trace", "`trace` shortens it where the latest search disagrees with the stored action, and `age` for old data."
    )
    off_policy_tau: Positive = setting(0.3, "`age`: the horizon loses a step per this share of `max_env_step` in age.")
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
    target_update_freq: Count = setting(25, "The updates that this average spans, or that lie between two copies.")
    use_reanalyze: bool = setting(False, "Refresh targets by searching stored positions again, oldest search first.")
    reanalyze_interval: Count = setting(16, "Updates between reanalyses.")
    reanalyze_batch_size: Count = setting(512, "Positions in one reanalysis.")
    reanalyze_noise: bool = setting(True, "Add exploration noise at the root in reanalysis too.")

    replay_buffer_size: Count | None = setting(
        None, "The replay buffer's capacity in observations. Unset: 1,000,000, but at most 2 GB or half the memory."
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
    learning_rate: Positive = setting(1.5e-3, "The initial learning rate.")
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
        """The real steps that the Q heads' targets look along."""
        return max(self.unroll_length, self.td_steps)

    @property
    def climbs_q(self) -> bool:
        return bool(self.model.num_q_heads and self.model.continuous_action_space)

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


class LogSettings(Section):
    interval: Count | None = setting(
        None, "Steps between points on the loss and buffer curves. Unset: 50, rising to 1,000."
    )
    progress: bool = setting(True, "Show a progress bar, or plain lines when the output is not a terminal.")
    wandb: bool = setting(False, "Send the curves to Weights & Biases too.")
    wandb_project: str = setting("lzero-ext", "The Weights & Biases project.")


class SaveSettings(Section):
    keep: Natural = setting(3, "How many saves and numbered checkpoints are kept. 0 turns saves, and so resuming, off.")
    interval_seconds: Positive = setting(60.0, "Seconds between saves. Each `train` also starts and ends with one.")
    interval_steps: Count | None = setting(None, "Also save every this many environment steps.")
    max_replayed_steps: Natural = setting(
        10_000, "On resuming, an unfinished episode of up to this length is restored by replaying its actions."
    )


class RaySettings(Section):
    address: Annotated[str, Field(min_length=1)] | None = setting(
        None, "`local` starts Ray on this machine, and `auto` or `HOST:PORT` joins a cluster. Unset: Ray is not used."
    )
    collectors: Count | None = setting(None, "Actors that share the `env.collector_env_num` environments. Unset: two.")
    reanalysers: Count = setting(1, "Actors that search stored positions again.")
    learners: Count = setting(1, "Processes that split each batch, counting the one that calls `train`.")
    steps_per_task: Count = setting(8, "Steps that a collector takes in each environment before it gets new weights.")
    prefetch: Count = setting(4, "Batches that the replay buffer builds in advance.")
    cpus_per_actor: NonNegative = setting(1.0, "CPUs that each actor reserves on a cluster, and its thread count.")
    gpus_per_actor: Fraction = setting(0.0, "GPUs for each collector, reanalyser and evaluator. 0: they use the CPU.")
    timeout: Positive = setting(600.0, "Seconds to wait for an actor to start or answer. Evaluations have no limit.")


class Settings(Section):
    exp_name: Annotated[str, Field(min_length=1)] | None = setting(None, "The run folder. Unset: `ENV-EfficientZero`.")
    seed: Annotated[int, Field(ge=0, lt=2**63)] = setting(0, "Seeds the weights, the environments and all sampling.")
    preset: str | None = setting(None, "A preset to apply over the automatic ones, such as `paper`.")
    max_env_step: Count = setting(100_000, "The run's planned steps: the schedules' length, and the default `--steps`.")
    env: EnvSettings = EnvSettings()
    policy: PolicySettings = PolicySettings()
    log: LogSettings = LogSettings()
    save: SaveSettings = SaveSettings()
    ray: RaySettings = RaySettings()

    @property
    def smallest_buffer(self) -> int:
        """One-step episodes take two slots for each transition, and each environment holds one slot open."""
        return 2 * (self.policy.batch_size + 2 * self.env.collector_env_num)
