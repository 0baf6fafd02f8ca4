"""LightGBM as a trainer for durable-training."""
