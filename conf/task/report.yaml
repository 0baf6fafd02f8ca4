# Write one HTML page about run.name or model.name, or with neither, one that compares all runs.
type: report
output: report.html
format: table
