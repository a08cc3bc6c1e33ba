# Over `pixels`, for Atari's screens. As on a grid, a few small things matter, and their paths are soon learnt by heart.
policy:
  discount_factor: 0.97
  weight_decay: 0.2
  learning_rate: 1e-3
  lr_decay_updates: 3000
  max_action_hold: 4
  # Consistency is content with what is large and slow, and would lose a ball.
  ssl_loss_weight: 0.5
  motion_loss_weight: 50
