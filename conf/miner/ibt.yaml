type: ibt
threshold_img: 0.8  # hard unless more than this share of the boxes...
threshold_box: 0.8  # ...score above this
empty_is_hard: false  # for an image without boxes
