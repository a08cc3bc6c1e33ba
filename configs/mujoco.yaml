# Gymnasium's MuJoCo tasks. Needs the mujoco extra.
max_env_step: 100000
