"""Train a run, from a new model or from an earlier run."""
