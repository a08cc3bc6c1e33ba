# Balance a pole for 200 steps. Solved at 195.
max_env_step: 5000
env:
  env_id: CartPole-v0
policy:
  batch_size: 32
  eval_freq: 50
