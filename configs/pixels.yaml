# Any environment with an image among its observations.
policy:
  # Encoding images is most of the work, so batches are smaller and returns shorter.
  batch_size: 32
  td_steps: 4
  target_update_freq: 25
  learning_rate: 1.5e-3
  model:
    latent_state_dim: 128
    q_head_hidden_channels: [128, 128]
