"""The parts of `task=delete`: what a folder holds, what still needs it, and how it is removed."""
