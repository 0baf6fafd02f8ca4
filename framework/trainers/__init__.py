"""The built-in trainers, one package an engine. Each imports its engine only when it is used."""
