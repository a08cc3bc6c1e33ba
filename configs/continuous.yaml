# Any environment with a Box of actions: EfficientZero V2's sampled search.
max_env_step: 50000
policy:
  num_simulations: 32
  # Neighbouring actions differ little, so the model must be precise and small differences must count.
  value_delta_max: 0.01
  target_smoothing: 2
  ssl_loss_weight: 30
  # A narrow Gaussian has steep gradients, which would drown the other losses.
  policy_loss_weight: 0.1
  policy_entropy_weight: 0.05
  use_value_prefix: false
  replay_ratio: 0.5
  reanalyze_interval: 24
  eval_freq: 1000
