"""What every other package builds on: errors, records, secrets, signals, temporary folders and validation."""
