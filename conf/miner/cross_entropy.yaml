type: cross_entropy
threshold_cross_entropy: 0.5  # hard below this confidence
