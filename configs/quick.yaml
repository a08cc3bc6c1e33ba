# For a cheap simulator with continuous actions: it spends steps to save time. The networks are smaller, there is one
# update for four steps, and collection samples the policy with no search.
max_env_step: 100000
env:
  collector_env_num: 16
policy:
  num_simulations: 1
  eval_num_simulations: 16
  episode_cut_share: 0.005
  replay_ratio: 0.25
  num_unroll_steps: 1
  td_steps: 4
  target_update_freq: 4
  learning_rate: 4e-3
  lr_decay_updates: 1500
  weight_averaging: 0.05
  model:
    latent_state_dim: 64
    policy_head_hidden_channels: [64, 64]
    q_head_hidden_channels: [64, 64]
