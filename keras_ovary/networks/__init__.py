"""Architectures, pretrained weights and losses. `configs`, `weights` and `backbones` import no Keras."""
