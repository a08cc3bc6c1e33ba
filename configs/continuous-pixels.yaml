# Continuous actions from a screen. The rewards of several unrolled steps teach the encoder how fast things move.
policy:
  num_unroll_steps: 4
  td_steps: 4
  horizon_annealing: 0
  target_update_freq: 50
  learning_rate: 7e-4
  lr_decay_updates: null
  q_loss_weight: 0.3
  value_loss_weight: 0.3
  reward_loss_weight: 1
  # Without these two, only the last state of a return needs the target network.
  ssl_loss_weight: 0
  adapt_to_chance: false
  eval_freq: 5000
  model:
    screen_encoder: pooled
    latent_state_dim: 96
