# Land between the flags. Needs the box2d extra.
# It counts as solved at a score of 200, which this preset does not reach reliably.
max_env_step: 60000
env:
  env_id: LunarLander-v3
policy:
  # The reward for landing comes many steps later. With short value horizons, the lander learns to hover.
  discount_factor: 0.995
  td_steps: 25
  td_lambda: 0.97
  # An automatic scale would follow the rare rewards of ±100, and make the cost of fuel negligible.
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
