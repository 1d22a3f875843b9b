"""Image encoders, their self-supervised pretraining, and their evaluation."""
