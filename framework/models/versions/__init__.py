"""The model registry: immutable numbered versions, and the history of the champion. It needs no server."""
