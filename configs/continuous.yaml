# Continuous actions. The policy climbs Q, and the search weighs its samples.
max_env_step: 50000
policy:
  # Candidates come from the policy alone, and collection chooses among them almost at random, to keep its entropy.
  num_sampled_actions: 8
  wide_sample_share: 0
  blind_sample_share: 0
  fixed_temperature_value: 20
  value_delta_max: 0.01
  random_collect_steps: 1000
  random_action_share: 0.01  # a body that a held action has thrown over may learn to move like that
  episode_cut_share: 0.05
  replay_ratio: 1
  batch_size: 128
  num_unroll_steps: 2
  td_steps: 6
  td_lambda: 0.95
  target_update_freq: 25
  learning_rate: 1.5e-3
  lr_decay_updates: 5000
  weight_decay: 0.01
  weight_averaging: 0.02
  # The model's own losses shape the latent more than the values do.
  q_loss_weight: 0.05
  value_loss_weight: 0.05
  reward_loss_weight: 0.2
  ssl_loss_weight: 2
  model:
    latent_state_dim: 96
    policy_head_hidden_channels: [128, 128]
    q_head_hidden_channels: [128, 128]
