type: lightgbm
rounds: 100  # over all attempts, not counting a base model's
base_model: null  # a model reference to continue from
params: {}  # LightGBM's own; the objective follows from the label unless set
objective: null  # a loss in place of the library's, such as {type: focal}
metrics: null  # more metrics for each round, such as [f1]
classifier_metrics: null  # more still, where the label has classes
schedule: null  # the learning rate by round, such as {type: cosine}
