# MinAtar's 10×10 games. Needs the minatar extra.
max_env_step: 100000
policy:
  discount_factor: 0.98
  learning_rate: 2e-3
  lr_decay_updates: 3000
  motion_loss_weight: 20
  model:
    num_channels: 12
    num_encoder_blocks: 0
    reward_from_action: false
