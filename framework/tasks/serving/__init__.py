"""`task=serve`. Start with `task.py`.

A request goes from `server.py` through `bodies.py` to a `Scorer`. `following.py` says which model that is, and
`collecting.py` stores the hard rows.
"""
