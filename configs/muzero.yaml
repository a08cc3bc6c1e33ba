# MuZero: the paper preset without consistency, the value prefix and off-policy correction.
fit_schedules: true
policy:
  search: puct
  num_simulations: 50
  prior_temperature: 1
  value_delta_max: 0.01
  backup: mean
  random_action_share: 0
  manual_temperature_decay: true
  replay_ratio: 1
  discount_factor: 0.997
  num_unroll_steps: 5
  lstm_horizon_len: 5
  td_steps: 5
  td_lambda: 1
  use_priority: true
  use_target_network: true
  value_loss_weight: 0.25
  motion_loss_weight: 0
  target_smoothing: 0
  weight_averaging: 0
  use_value_prefix: false
  off_policy_correction: false
  model:
    num_q_heads: 0
    unbiased_support: false
    self_supervised_learning_loss: false
