# Learning from the search alone, with reanalysis and a value prefix. It applies to every model without Q heads:
# the spatial model, LightZero's, and the presets `paper` and `muzero`.
policy:
  replay_ratio: 0.25
  num_unroll_steps: 5
  use_value_prefix: true
  lstm_horizon_len: 4
  td_steps: 10
  td_lambda: 0.9
  use_target_network: false
  target_update: copy
  target_update_freq: 100
  use_reanalyze: true
  learning_rate: 3e-3
  lr_decay_updates: 300
  weight_decay: 1e-4
  target_smoothing: 0
  policy_loss_weight: 1
  value_loss_weight: 1
  reward_loss_weight: 1
  consistency_target: state
  ssl_loss_weight: 2
  model:
    num_q_heads: 0
