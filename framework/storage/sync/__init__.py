"""Keeps a copy of a local folder in storage. File events only speed it up: scans decide what is sent."""
