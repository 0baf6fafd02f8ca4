# Show run.name or model.name, or with neither, list all.
type: status
format: table
verify: false  # check every stored hash
