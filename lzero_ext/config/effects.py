"""Knows which settings have no effect, always or beside certain others, so that none is ignored in silence."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from lzero_ext.config.presets import suite_of
from lzero_ext.config.settings import PolicySettings, Settings

# What `agent.cfg` holds for those parts of DI-engine that we do not use.
_FRAMEWORK_KEYS = (
    "*.cfg_type",
    "*.import_names",
    "env.type",
    "env.encoding.*",
    "policy.type",
    "policy.learn.learner.*",
    "policy.learn.resume_training",
    "policy.collect.collector.*",
    "policy.eval.evaluator.*",
    "policy.other.replay_buffer.*",
    *(f"policy.{name}" for name in ("on_policy", "multi_gpu", "bp_update_sync", "traj_len_inf")),
    *(f"env.manager.{name}" for name in ("episode_num", "max_retry", "retry_type", "retry_waiting_time", "auto_reset")),
    *(f"env.manager.{name}" for name in ("connect_timeout", "step_wait_timeout")),
    *(f"env.manager.{name}" for name in ("shared_memory", "copy_on_get", "wait_num", "reset_inplace")),
    "wandb_logger.*",
    "collector.*",
)


def is_framework_key(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in _FRAMEWORK_KEYS)


def idle_settings(settings: Settings, keys: Iterable[str], own_model: bool, own_env: bool = False) -> list[str]:
    """A sentence for each of `keys` that the other settings leave without effect."""
    p, env, model = settings.policy, settings.env, settings.policy.model
    projections = "model.projector_* model.predictor_* model.projection_dim"
    consistency = f"{projections} consistency_target"
    sizes = "model.[!q]*_channels model.*_dim model.num_res_blocks model.lstm_* model.normalize_* model.reward_from_*"
    convolutions = (
        "model.num_channels model.num_encoder_blocks model.spatial_latent *augmentation motion_* env.image_layout"
    )
    lightzero_mlp = "model.norm_type model.res_connection_in_dynamics model.sim_norm"
    lightzero_conv = "model.downsample model.*_head_channels"
    lightzero = f"model.discrete_action_* model.state_norm {lightzero_mlp} {lightzero_conv}"
    lightzero += " freeze_batch_norm"
    ours = "model.normalize_* model.reward_from_action model.spatial_latent model.num_encoder_blocks motion_*"
    is_in_torch, keys = model.spatial_latent or model.is_lightzero, list(keys)
    asks_to_fuse = any(key.startswith("policy.fused_") for key in keys)
    is_atari, is_listed = suite_of(env.env_id) == "atari" and not own_env, not model.samples_actions
    are_grids = [image.is_grid for image in model.images or ()]
    imagines = model.num_q_heads and (p.plans_in_rules or p.search_in_copies in ("graph", "rollouts"))
    imagines = imagines and not settings.ray.address
    rules = [  # whether it applies, the reason, and the keys: under `policy` unless they name a section
        (p.search != "gumbel", "policy.search is puct", "max_num_considered_actions"),
        (p.search != "gumbel" and p.backup == "mean", "policy.search is puct", "gumbel_*"),
        (
            not model.num_q_heads,
            "the model has no Q heads",
            "search_weight q_* model.q_head_* model.ordered_parts advantage_learning adapt_to_chance",
        ),
        (not p.uses_simulator, f"policy.plan_with is {p.plan_with}", "simulator_search rollout_steps"),
        (not p.plans_in_rules, "no rules are learnt with these settings and actions", "rule_simulations"),
        (not imagines, "no search in learnt rules or a simulator gives steps to learn from", "imagined_share"),
        (p.uses_simulator and not p.rolls_out, f"the simulator is searched as a {p.search_in_copies}", "rollout_steps"),
        (p.uses_simulator and not p.use_reanalyze, "policy.plan_with is environment", "search_weight"),
        (model.num_q_heads, "the model has Q heads", "model.reward_from_action"),
        (p.climbs_q and not p.use_reanalyze, "the policy climbs Q", "sampled_policy_target policy_entropy_weight"),
        (p.consistency_target == "latent", "policy.consistency_target is latent", projections),
        (not p.random_action_share, "policy.random_action_share is 0", "max_action_hold"),
        (env.collector_env_num == 1, "the first environment is never cut", "episode_cut_share"),
        (p.search != "puct", "policy.search is gumbel", "pb_c_* root_dirichlet_alpha root_noise_weight"),
        (p.optim_type == "SGD", "policy.optim_type is SGD", "adam_epsilon"),
        (not p.use_priority, "policy.use_priority is off", "priority_prob_* max_priority use_max_priority_*"),
        (not p.use_reanalyze, "policy.use_reanalyze is off", "reanalyze_*"),
        (not p.use_target_network, "policy.use_target_network is off", "target_update* explore_with_target"),
        (not p.use_value_prefix, "policy.use_value_prefix is off", "lstm_horizon_len model.lstm_hidden_size"),
        (not p.off_policy_correction, "policy.off_policy_correction is off", "off_policy_method off_policy_tau"),
        (p.off_policy_method != "age", "policy.off_policy_method is trace", "off_policy_tau"),
        (not p.trains_consistency, "consistency is off", consistency),
        (not p.model.self_supervised_learning_loss, "consistency is off", "ssl_loss_weight"),
        (p.manual_temperature_decay, "policy.manual_temperature_decay is on", "fixed_temperature_value"),
        (not p.manual_temperature_decay, "policy.manual_temperature_decay is off", "*_final_temperature"),
        (p.piecewise_decay_lr_scheduler, "policy.piecewise_decay_lr_scheduler is on", "lr_decay_updates cos_lr_*"),
        (p.cos_lr_scheduler, "policy.cos_lr_scheduler is on", "lr_decay_updates"),
        (not p.piecewise_decay_lr_scheduler, "policy.piecewise_decay_lr_scheduler is off", "*_final_lr"),
        (not p.eps.eps_greedy_exploration_in_collect, "policy.eps.eps_greedy_exploration_in_collect is off", "eps.*"),
        (p.update_per_collect is not None, "policy.update_per_collect is set", "replay_ratio"),
        (p.n_episode is not None, "policy.n_episode is set", "n_sample"),
        (p.random_collect_episode_num is not None, "policy.random_collect_episode_num is set", "random_collect_steps"),
        (own_model, "the agent was given a model", f"{sizes} {convolutions} weight_averaging model.architecture"),
        (own_model or not model.is_lightzero, "the model is not LightZero's", lightzero),
        (model.is_lightzero, "the model is LightZero's", ours),
        (is_in_torch and asks_to_fuse and not _has_gpu(p), "on the CPU this model runs in torch", "fused_*"),
        (model.is_lightzero and model.images, "the model is convolutional", f"{lightzero_mlp} model.latent_state_dim"),
        (model.is_lightzero and not model.images, "the model is an MLP", f"{lightzero_conv} model.num_res_blocks"),
        (model.images == (), "no observation is treated as an image", convolutions),
        (model.sliding_filters and set(are_grids) == {True}, "policy.model.sliding_filters is on", "*_encoder_blocks"),
        (
            not any(are_grids) or model.spatial_latent or model.learns_rules or model.is_lightzero or own_model,
            "no grid is read by the default encoder",
            "model.sliding_filters",
        ),
        (
            model.spatial_latent,
            "policy.model.spatial_latent is on",
            "model.latent_state_dim model.reward_from_action motion_*",
        ),
        (
            not model.has_screen or is_in_torch or own_model,
            "no screen is read by the default encoder",
            "model.screen_encoder",
        ),
        (not p.use_augmentation, "policy.use_augmentation is off", "augmentation"),
        (p.value_target != "mixed", f"policy.value_target is {p.value_target}", "mixed_value_*"),
        (is_listed, "the actions are listed, not sampled", "*sampled_* *_sample_*"),
        (not is_listed, "the actions are sampled", "advantage_learning"),
        (not model.continuous_action_space, "the actions are discrete", "q_head_reduction"),
        (model.images, "the observation has images", "detect_time_limit"),
        (not is_listed, "all the sampled actions are considered", "max_num_considered_actions"),
        (not is_listed, "sampled actions have policy.num_inner_sampled_actions", "max_inner_actions"),
        (model.learns_rules or p.uses_simulator, "the search knows the masks below its root", "max_inner_actions"),
        (not is_listed, "sampled actions have uniform priors", "prior_temperature"),
        (model.continuous_action_space, "the actions are continuous", "env.max_listed_actions"),
        (not env.manually_discretization, "env.manually_discretization is off", "env.each_dim_disc_size"),
        (not is_atari, "the environment is not made from an Atari id such as ALE/Pong-v5", "env.atari.*"),
        (is_atari and env.atari.preprocess, "the Atari protocol gives pixels already", "env.from_pixels"),
        (not env.atari.preprocess, "env.atari.preprocess is off", "env.atari.[!p]*"),
        (env.manager.type == "base", "env.manager.type is base", "env.manager.context"),
        (
            model.players == 1,
            "the environment is no game of two players",
            "env.battle_mode env.allow_hidden_* model.reads_player",
        ),
        (
            model.learns_rules,
            "the model predicts the board itself",
            "model.num_res_blocks model.normalize_* model.reward_from_action *augmentation motion_*",
        ),
        (not model.counts, "the observation has no counts", "model.counts_as"),
        (not settings.save.keep, "save.keep is 0", "save.interval_* save.max_replayed_steps"),
        (not settings.ray.address, "ray.address is unset (--ray sets it)", "ray.*"),
        (settings.ray.address, "episodes are not rebuilt on Ray", "save.*replay*"),
        (env.collector_env_num > 1, "training has several environments", "save.replay_on_single_instance"),
        (not p.use_reanalyze, "policy.use_reanalyze is off", "ray.reanalysers"),
        (not settings.log.wandb, "log.wandb is off", "log.wandb_project"),
    ]
    sentences = []
    for key in keys:
        reasons = [
            reason
            for applies, reason, patterns in rules
            if applies and any(fnmatchcase(key.removeprefix("policy."), pattern) for pattern in patterns.split())
        ]
        if reasons:
            sentences.append(f"{key} has no effect, because {reasons[0]}.")
    return sentences


def preset_misfit(settings: Settings) -> str | None:
    """A sentence, if the chosen preset was made for another kind of environment."""
    model = settings.policy.model
    fits, kind = {
        "atari-paper": (model.has_screen, "screens"),
        "pixels-large": (model.has_screen, "screens"),
        "quick": (model.continuous_action_space and not model.images, "continuous actions without images"),
    }.get(str(settings.preset).lower(), (True, ""))
    if fits or model.action_space_size is None:  # the environment has not been seen yet
        return None
    return f"The preset {settings.preset} is made for {kind}, and may learn this task slowly or badly. Leave it out."


def _has_gpu(policy: PolicySettings) -> bool:
    import torch  # reading a config should otherwise not have to wait for it

    return policy.device != "cpu" and policy.cuda and torch.cuda.is_available()
