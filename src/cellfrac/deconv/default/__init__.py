"""The default method: pooled profiles, a robust fit for bulk and a count model for spots. See docs/solver.md."""
