# Over `classic` and `classic-pixels`, for Atari.
policy:
  backup: mean
  random_action_share: 0
  learning_rate: 1e-3
  lr_decay_updates: 3000
  discount_factor: 0.985
  model:
    reward_from_action: false
