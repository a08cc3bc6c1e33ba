"""A released import path. Its code is in `integrations/ding`."""
