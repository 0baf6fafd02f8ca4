"""Each trainer imports its engine only when it is used."""
