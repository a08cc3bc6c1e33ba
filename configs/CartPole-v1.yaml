# Balance a pole for 500 steps. It counts as solved at a score of 475.
max_env_step: 10000
env:
  env_id: CartPole-v1
