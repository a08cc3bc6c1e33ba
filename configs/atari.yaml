# Atari 100k on a CPU: small grey frames, a small encoder and the compiled search. Needs the atari extra.
max_env_step: 100000
env:
  action_repeat: 4
  eval_max_episode_steps: 27000
  n_evaluator_episode: 3
policy:
  backup: mean
  random_action_share: 0
  random_collect_steps: 2000
  learning_rate: 1e-3
  lr_decay_updates: 3000
  discount_factor: 0.985
  replay_ratio: 0.5
  eval_freq: 5000  # more often, evaluation would play more steps than training
  model:
    frame_stack_num: 4
    reward_from_action: false
    num_q_heads: 0
