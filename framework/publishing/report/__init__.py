"""Self-contained HTML pages about a run, a sweep or a model. They need no network and hold no script."""
