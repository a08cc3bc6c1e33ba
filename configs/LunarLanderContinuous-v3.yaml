# Land between the flags with two throttles. Solved at 200. Needs the box2d extra.
max_env_step: 60000
env:
  env_id: LunarLanderContinuous-v3
