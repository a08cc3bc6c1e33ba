# Images of at most 10×10, whose cells are things rather than pixels. They are easily learnt by heart, so all of this is
# to make what is learnt in one situation hold in the next.
policy:
  weight_decay: 0.2
  ssl_loss_weight: 0.2
  motion_loss_weight: 20
  model:
    sliding_filters: centred
