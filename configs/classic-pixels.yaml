# Over `classic`, for any environment with an image among its observations.
policy:
  # Encoding images is most of the work, so batches are smaller and unrolls shorter.
  batch_size: 32
  num_unroll_steps: 3
  lstm_horizon_len: 2
  td_steps: 5
  use_priority: true
  value_delta_max: 0.1
  target_smoothing: 1
  consistency_target: change
  ssl_loss_weight: 1
  motion_loss_weight: 50
  model:
    reward_from_action: true
    latent_state_dim: 128
    value_head_hidden_channels: [128]
