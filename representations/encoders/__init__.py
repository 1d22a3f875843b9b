"""Encoder base classes, pretrained backbones, and the heads that pretraining adds to them."""
