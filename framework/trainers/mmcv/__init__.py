"""PyTorch models on MMEngine's Runner."""
