# @package _global_
# Each parameter has the alias that LightGBM ranks last, so that a user's value wins under any name.
trainer:
  rounds: 5000  # only a limit, since early stopping ends the run
  classifier_metrics: [auc]
  params:
    shrinkage_rate: 0.05     # learning_rate
    max_leaf_nodes: 16       # num_leaves
    min_data_per_leaf: 10    # min_data_in_leaf
    l2_regularization: 1     # lambda_l2
    subsample: 0.8           # bagging_fraction
    subsample_freq: 1        # bagging_freq
    sub_feature_bynode: 0.5  # feature_fraction_bynode
    max_cat_threshold: 16
    min_data_per_group: 50
