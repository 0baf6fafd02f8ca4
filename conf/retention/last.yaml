# keep_best, keep_every and keep_within can be added. A checkpoint stays if any rule keeps it.
type: rules
keep_last: 5
