"""Gymnasium, gym and DI-engine environments, behind one adapter and DI-engine's env managers."""
