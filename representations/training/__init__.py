"""The pretraining pipeline: options, batch sampling, augmentation, the loss and the driver."""
