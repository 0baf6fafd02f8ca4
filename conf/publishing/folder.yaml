# The model's files in a folder, from which something serves them.
use:
  folder: true
destination: null  # a path or URL
