# LightZero's network, search and value scale. Its checkpoints select this, and exporting to LightZero needs it.
# The optimiser and the number of updates per step keep our defaults.
policy:
  search: puct
  num_simulations: 25
  prior_temperature: 1
  value_delta_max: 0.01
  backup: mean
  random_action_share: 0
  weight_averaging: 0
  discount_factor: 0.997
  reward_scale: 1
  num_unroll_steps: 5
  use_value_prefix: true
  lstm_horizon_len: 5
  td_steps: 5
  td_lambda: 1
  use_target_network: true
  value_loss_weight: 0.25
  ssl_loss_weight: 2
  consistency_target: state
  target_smoothing: 0
  model:
    num_q_heads: 0
    architecture: lightzero
    # LightZero's default, BN, shares statistics between encoded and predicted latents, and learns CartPole slower.
    norm_type: LN
    normalize_observations: false
    unbiased_support: false
    support_scale: 300
    value_support_size: 601
    reward_support_size: 601
    projector_hidden_channels: [64, 64]
