# Land between the flags. Solved at 200, which some seeds miss. Needs the box2d extra.
max_env_step: 60000
env:
  env_id: LunarLander-v3
policy:
  eval_freq: 1000
