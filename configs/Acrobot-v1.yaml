# Swing a two-link arm up. It counts as solved at a score of -100.
max_env_step: 20000
env:
  env_id: Acrobot-v1
