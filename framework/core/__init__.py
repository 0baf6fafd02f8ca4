"""What every other package builds on: errors, logs, records, secrets, signals, temporary folders and validation."""
