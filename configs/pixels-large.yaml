# For a GPU: the recipe for screens, with a larger encoder and four times the updates. It has no measured score.
policy:
  replay_ratio: 2
  horizon_annealing: 100000
  learning_rate: 2.5e-4
  lr_decay_updates: 32000
  model:
    num_channels: 96
    num_encoder_blocks: 3
    latent_state_dim: 1024
