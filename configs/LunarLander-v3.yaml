# Land between the flags. Solved at 200, which this preset does not reach reliably. Needs the box2d extra.
max_env_step: 60000
env:
  env_id: LunarLander-v3
policy:
  # The reward for landing is far away. With short horizons, the lander learns to hover.
  discount_factor: 0.995
  td_steps: 25
  td_lambda: 0.97
  # The rare ±100 would otherwise set a scale at which fuel costs nothing.
  reward_scale: 1
  target_smoothing: 1
  use_value_prefix: false
  num_unroll_steps: 3
  ssl_loss_weight: 5
  replay_ratio: 0.5
  reanalyze_interval: 32
  eval_freq: 2500
  model:
    latent_state_dim: 96
    support_scale: 24
