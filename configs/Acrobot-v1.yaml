# Swing a two-link arm up. It counts as solved at a score of -100.
max_env_step: 20000
env:
  env_id: Acrobot-v1
  # A few episodes score far below the rest, so choosing the best checkpoint takes more of them.
  n_evaluator_episode: 20
  evaluator_env_num: 20
policy:
  discount_factor: 0.98
  batch_size: 32
  replay_ratio: 0.5
  reanalyze_interval: 32
  eval_freq: 1000
