"""MLflow tracking as a hook for durable-training."""
