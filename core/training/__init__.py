"""The training loop, optimizers, checkpoints and run directories."""
