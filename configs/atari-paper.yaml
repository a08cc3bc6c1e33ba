# The paper's Atari agent, for a GPU: 96×96 colour frames, a spatial latent, PUCT and SGD.
max_env_step: 100000
env:
  n_evaluator_episode: 32
  evaluator_env_num: 16
  atari:
    screen_size: 96
    gray_scale: false
policy:
  search: puct
  num_simulations: 50
  prior_temperature: 1
  value_delta_max: 0.01
  backup: mean
  random_action_share: 0
  manual_temperature_decay: true
  weight_averaging: 0
  eval_freq: 10000
  discount_factor: 0.988054  # 0.997 for each of four frames
  reward_scale: 1
  num_unroll_steps: 5
  lstm_horizon_len: 5
  td_steps: 5
  td_lambda: 1
  off_policy_method: age
  use_root_value: true
  use_target_network: true
  target_update_freq: 200
  # The paper reanalyses 99% of each batch. This is as many searches: 0.99 × 256 positions × 4 updates.
  reanalyze_interval: 4
  reanalyze_batch_size: 1014
  replay_buffer_size: 110000
  use_priority: true
  use_augmentation: true
  replay_ratio: 1.2
  batch_size: 256
  optim_type: SGD
  learning_rate: 0.2
  piecewise_decay_lr_scheduler: true
  threshold_training_steps_for_final_lr: 200000  # the rate drops to a tenth at update 100,000
  value_loss_weight: 0.25
  ssl_loss_weight: 2
  consistency_target: state
  target_smoothing: 0
  model:
    num_q_heads: 0
    spatial_latent: true
    normalize_observations: false
    num_channels: 64
    num_encoder_blocks: 1
    lstm_hidden_size: 512
    value_head_hidden_channels: [32]
    policy_head_hidden_channels: [32]
    projector_hidden_channels: [1024, 1024]
    predictor_hidden_channels: [512]
    projection_dim: 1024
    unbiased_support: false
    support_scale: 300
    value_support_size: 601
    reward_support_size: 601
