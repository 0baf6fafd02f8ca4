# The model stays in the run's folder.
{}
