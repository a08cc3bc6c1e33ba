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
  model:
    frame_stack_num: 4
