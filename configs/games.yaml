# Two players who take turns. Games are cheap and many, so each step is learnt from less often, by a wider network.
max_env_step: 200000
env:
  collector_env_num: 32
  evaluator_env_num: 32
  n_evaluator_episode: 100
policy:
  # Self-play must go on meeting bad moves, or it could not answer them.
  random_action_share: 0
  eps:
    eps_greedy_exploration_in_collect: true
    start: 0.5
    end: 0.15
    decay: 50000
  random_collect_steps: 2000
  replay_ratio: 0.0625
  batch_size: 128
  num_unroll_steps: 2
  td_steps: 4
  target_update_freq: 25
  learning_rate: 1.5e-3
  value_delta_max: 1
  advantage_learning: false
  model:
    latent_state_dim: 128
    q_head_hidden_channels: [128, 128]
