type: xgboost
rounds: 100  # over all attempts, not counting a base model's
base_model: null  # a model reference to continue from
training_metrics: false
params: {}  # XGBoost's own; the objective follows from the label unless set
