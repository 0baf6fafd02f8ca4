# Make a version of model.name the champion.
type: promote
version: null
format: table
