# MinAtar's 10×10 games. Needs the minatar extra.
max_env_step: 100000
