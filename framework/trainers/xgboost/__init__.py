"""XGBoost on one machine."""
