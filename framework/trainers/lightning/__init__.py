"""The adapter behind `framework.embedded.lightning.fit`, on the PyTorch core."""
