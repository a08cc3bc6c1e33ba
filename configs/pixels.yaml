# Screens: images of at least 32×32, such as a game's or a camera's. Encoding them is most of the work.
policy:
  batch_size: 32
  # Plain n-step returns need the value of one frame only.
  num_unroll_steps: 1
  td_steps: 10
  td_lambda: 1
  off_policy_correction: false
  horizon_annealing: 25000
  target_update_freq: 100
  learning_rate: 5e-4
  lr_decay_updates: 8000
  weight_decay: 0.1
  use_augmentation: true
  augmentation: [shift]
  # These, and the Q heads' layers, are only for one player with discrete actions. Steps on a screen are hard to
  # predict, which the agent would otherwise take for chance.
  adapt_to_chance: false
  explore_with_target: true
  fixed_temperature_value: 0
  gumbel_value_scale: 10
  max_action_hold: 1
  policy_loss_weight: 0.02
  ssl_loss_weight: 0
  adam_epsilon: 1.5e-4
  model:
    screen_encoder: centred
    latent_state_dim: 256
    q_head_hidden_channels: []
