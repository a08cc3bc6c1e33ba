# Land between the flags with two throttles. It counts as solved at a score of 200. Needs the box2d extra.
max_env_step: 60000
env:
  env_id: LunarLanderContinuous-v3
