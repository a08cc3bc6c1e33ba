# Balance a pole for 500 steps. Solved at 475.
max_env_step: 10000
env:
  env_id: CartPole-v1
policy:
  batch_size: 32
  eval_freq: 100
