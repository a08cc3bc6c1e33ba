# Any environment with an image among its observations.
policy:
  # Encoding images is most of the work, so batches are smaller and returns shorter.
  batch_size: 32
  td_steps: 4
  model:
    latent_state_dim: 128
