"""Compiled building blocks: SIMD vectors, a matrix product, and layers that run forward and backward."""
