# Swing a two-link arm up. Solved at -100.
max_env_step: 20000
env:
  env_id: Acrobot-v1
  # Scores have a long tail, so choosing the best weights takes more episodes.
  n_evaluator_episode: 20
  evaluator_env_num: 20
policy:
  discount_factor: 0.98
  batch_size: 32
  replay_ratio: 0.5
  reanalyze_interval: 32
  eval_freq: 1000
