# DeepMind Control from states, under ids such as dm_control/cartpole-swingup-v0. Needs the dmc extra.
max_env_step: 50000
env:
  action_repeat: 2
  n_evaluator_episode: 5
