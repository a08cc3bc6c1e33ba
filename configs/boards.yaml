# Over `games`, for a board of flags with no chance. The model learns the rules exactly, so the search can be trusted:
# its policies and values are the targets, and there are no Q heads.
max_env_step: 500000
env:
  collector_env_num: 64
  n_evaluator_episode: 16
policy:
  num_simulations: 24
  eval_num_simulations: 1000
  eval_freq: 2000
  eps:
    start: 0.2
    end: 0.05
  replay_ratio: 0.03125
  replay_buffer_size: 200000
  num_unroll_steps: 1
  td_steps: 10
  td_lambda: 0.7
  use_root_value: true
  use_target_network: false
  learning_rate: 2e-3
  lr_decay_updates: 3000
  policy_loss_weight: 1
  value_loss_weight: 1
  reward_loss_weight: 1
  model:
    num_q_heads: 0
    num_channels: 32
    num_encoder_blocks: 1
    self_supervised_learning_loss: false
