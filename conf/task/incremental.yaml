# Learn from the labelled files that arrive in an inbox, and keep model.name's champion current.
type: incremental
inbox: null  # a folder or URL
min_rows: null  # by default any number
window: null  # such as 22:00-06:00, in local time
watch: false
trigger:
  type: enough_rows
warm_start:
  type: continue  # or refit
held_out_cycles: 6  # the earlier cycles whose held-out rows the gate also scores
poll_seconds: 5
settle_seconds: 2  # how long a local file must have been unchanged
format: table
