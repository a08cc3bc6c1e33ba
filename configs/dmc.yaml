# DeepMind Control from states, under ids such as dm_control/cartpole-swingup-v0. Needs the dmc extra.
max_env_step: 50000
env:
  action_repeat: 2
  n_evaluator_episode: 5
policy:
  # Rewards are between 0 and 1, but start so small that a scale chosen from them would keep changing.
  reward_scale: 1
  eval_freq: 2500
