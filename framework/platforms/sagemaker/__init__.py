"""SageMaker training jobs, as its built-in XGBoost algorithm runs them."""
