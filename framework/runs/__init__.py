"""The records in a run's folder: what the run is, who owns it, and how far it got."""
