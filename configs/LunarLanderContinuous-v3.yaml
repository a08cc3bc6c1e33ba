# Land between the flags with two throttles. Needs the box2d extra.
# It counts as solved at a score of 200. This preset's score has not been measured.
max_env_step: 60000
env:
  env_id: LunarLanderContinuous-v3
