type: threshold
threshold: 0.5  # hard below this top probability, or mean box score
empty_is_hard: true  # for an image without boxes
