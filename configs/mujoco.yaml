# Gymnasium's MuJoCo tasks. Needs the mujoco extra.
max_env_step: 100000
policy:
  eval_freq: 2500
