# Delete run.name, or the runs and studies that match and older_than choose. It only lists them until confirm is true.
type: delete
match: null         # a glob on their names, such as 'flights-*'
older_than: null    # the time since they were last seen, such as 30d or 12h
with_output: false  # all of output/, and not only the logs and samples
confirm: false
format: table
