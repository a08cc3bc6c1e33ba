# Images of at most 10×10, whose cells are things rather than pixels. One narrow convolution is enough for them.
policy:
  model:
    num_channels: 16
    num_encoder_blocks: 0
