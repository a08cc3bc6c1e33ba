# Land between the flags. Solved at 200, which this preset does not reach reliably. Needs the box2d extra.
max_env_step: 60000
env:
  env_id: LunarLander-v3
policy:
  eval_freq: 1000
