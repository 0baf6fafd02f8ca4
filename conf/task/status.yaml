# Show run.name or model.name, or with neither, list all.
type: status
format: table
verify: false  # check every stored hash
match: null    # list only the names that match this glob, such as 'flights-*'
sort: null     # list the runs by this metric, such as valid/auc, with the best first
