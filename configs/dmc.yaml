# DeepMind Control from states, under ids such as dm_control/cartpole-swingup-v0. Needs the dmc extra.
max_env_step: 50000
env:
  action_repeat: 2
  n_evaluator_episode: 5
policy:
  # Rewards lie between 0 and 1, but the first ones are so small that an automatic scale would keep changing.
  reward_scale: 1
  eval_freq: 2500
