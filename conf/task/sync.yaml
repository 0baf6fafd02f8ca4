# Upload a folder beside any other program, to output/ of the run that run.name names.
type: sync
source: null
destination: null  # a path or URL, in place of run.name
until: []  # watch until one of these files appears; by default, make one pass
watch: false  # watch until a signal arrives
allow_patterns: []
ignore_patterns: []
format: table
