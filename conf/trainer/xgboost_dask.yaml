# Needs the extra `dask`, on the driver and on every worker.
type: xgboost_dask
rounds: 100
base_model: null
training_metrics: false
params: {}
objective: null
metrics: null
classifier_metrics: null
schedule: null
address: null  # the scheduler to join; by default a cluster is started on this machine
workers: null  # how many to wait for or start; by default all that have joined, or 2
wait_seconds: 120  # for the scheduler and the workers
