# Swing a pendulum up with a continuous torque.
# `env.manually_discretization: true` gives the 11 discrete actions that LightZero uses.
max_env_step: 6000
env:
  env_id: Pendulum-v1
