"""Fingerprints of users' functions, so that a rerun can tell whether one has changed without calling it.

Start at `fingerprint`. It finds a function's syntax tree (`source`), resolves its names (`scope`), keeps the statements
that lead to its result (`slicing`), follows its calls (`calls`), and names what it cannot judge (`effects`).
"""
