"""Many runs: one for each of several seeds, and their statistics."""
