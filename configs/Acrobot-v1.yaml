# Swing a two-link arm up. Solved at -100.
max_env_step: 20000
env:
  env_id: Acrobot-v1
