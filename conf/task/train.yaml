# Start, resume or extend a run.
type: train
format: table  # json prints the result
