# Over `classic`, for continuous actions or too many combinations to list: EfficientZero V2's sampled search.
max_env_step: 50000
policy:
  num_simulations: 32
  # Similar actions have similar Q values, so the model must be precise and the search sensitive to small differences.
  value_delta_max: 0.01
  target_smoothing: 2
  ssl_loss_weight: 10
  # A narrow Gaussian has steep gradients, which would outweigh those of the other losses.
  policy_loss_weight: 0.1
  policy_entropy_weight: 0.05
  use_value_prefix: false
  replay_ratio: 0.5
  reanalyze_interval: 24
  model:
    reward_from_action: true
    reward_support_size: 161
