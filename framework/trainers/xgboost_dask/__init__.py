"""XGBoost across the workers of a Dask cluster."""
