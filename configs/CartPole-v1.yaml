# Balance a pole for 500 steps. Solved at 475.
max_env_step: 10000
env:
  env_id: CartPole-v1
policy:
  eval_freq: 100
  # Less work for each update than the defaults do. It takes no more steps here.
  batch_size: 32
  num_unroll_steps: 3
  lstm_horizon_len: 3
  reanalyze_batch_size: 256
  model:
    projector_hidden_channels: [32]
    predictor_hidden_channels: [32]
    projection_dim: 32
