"""The code that an exported MLflow folder carries. It needs NumPy, pandas and the model's own library."""
