# Pick the hard images from a detector's results.
type: mine
input: null  # in COCO's results format
images: null  # COCO annotations, to include the images that have no box
output: hard.csv
format: table
