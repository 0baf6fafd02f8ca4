# Show the run that run.name names, or list all.
type: status
format: table
verify: false  # check every stored hash
