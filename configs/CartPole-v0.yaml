# Balance a pole for 200 steps. It counts as solved at a score of 195.
max_env_step: 5000
env:
  env_id: CartPole-v0
policy:
  eval_freq: 50
  # Updates are cheaper than with the defaults, and this task needs no more steps because of it.
  batch_size: 32
  num_unroll_steps: 3
  lstm_horizon_len: 3
  reanalyze_batch_size: 256
  model:
    projector_hidden_channels: [32]
    predictor_hidden_channels: [32]
    projection_dim: 32
