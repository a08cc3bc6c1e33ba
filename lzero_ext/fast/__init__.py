"""Compiles torch code into programs for a few CPU kernels. It knows layers, not EfficientZero.

`tracing` records what a function does, `lowering` rewrites that as the ops of a `graph`, `passes` shortens the graph,
and a `program` hands it to the `interpreter`. `compiler` does all this for one module, whenever it is needed.
"""
