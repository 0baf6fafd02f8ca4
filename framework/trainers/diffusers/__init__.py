"""An unconditional DDPM on diffusers. Start at `trainer` for the settings, and at `loop` for the training."""
