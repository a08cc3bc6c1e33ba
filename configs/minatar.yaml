# MinAtar's 10×10 games. Needs the minatar extra.
max_env_step: 100000
policy:
  model:
    num_channels: 16
    num_encoder_blocks: 0
