# The paper's algorithm: PUCT, 5-step targets on search values, shortened by age, priorities and a target network.
# The network and the optimiser keep our defaults, because the paper's are designed for Atari.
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
  off_policy_method: age
  use_root_value: true  # otherwise values lag, and the action that is searched deepest always looks best
  use_priority: true
  use_target_network: true
  value_loss_weight: 0.25
  use_value_prefix: true
  consistency_target: state
  motion_loss_weight: 0
  target_smoothing: 0
  weight_averaging: 0
  model:
    num_q_heads: 0
    unbiased_support: false
