# Balance a pole for 200 steps. It counts as solved at a score of 195.
max_env_step: 5000
env:
  env_id: CartPole-v0
