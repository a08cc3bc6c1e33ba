# The Atari 100k protocol, with small grey frames for a CPU. Needs the atari extra.
max_env_step: 100000
env:
  action_repeat: 4
  eval_max_episode_steps: 27000
  n_evaluator_episode: 3
policy:
  random_collect_steps: 2000
  eval_freq: 5000  # more often, evaluation would play more steps than training
  max_action_hold: 4
  # As on a grid, a few small things matter, and their paths are soon learnt by heart.
  weight_decay: 0.2
  learning_rate: 1e-3
  lr_decay_updates: 3000
  # Consistency is content with what is large and slow, and would lose a ball.
  ssl_loss_weight: 0.5
  motion_loss_weight: 50
  model:
    frame_stack_num: 4
