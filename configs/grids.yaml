# Smaller images, whose cells are things rather than pixels.
policy:
  # Encoding is most of the work, so batches are smaller and returns shorter.
  batch_size: 32
  td_steps: 4
  target_update_freq: 25
  learning_rate: 1.5e-3
  # Grids are easily learnt by heart. The rest is to make what is learnt in one situation hold in the next.
  weight_decay: 0.2
  ssl_loss_weight: 0.2
  motion_loss_weight: 20
  model:
    sliding_filters: centred
    latent_state_dim: 128
    q_head_hidden_channels: [128, 128]
