# @package _global_
# Each parameter has the alias that LightGBM ranks last, so that a user's value wins under any name.
trainer:
  rounds: 5000  # only a limit, since early stopping ends the run
  params:
    shrinkage_rate: 0.05     # learning_rate
    max_leaf_nodes: 16       # num_leaves
    min_data_per_leaf: 3     # min_data_in_leaf
    l2_regularization: 1     # lambda_l2
    subsample: 0.8           # bagging_fraction
    subsample_freq: 1        # bagging_freq
    sub_feature_bynode: 0.8  # feature_fraction_bynode
    extra_tree: true         # extra_trees
    max_cat_threshold: 8
