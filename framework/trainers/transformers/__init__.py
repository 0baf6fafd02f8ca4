"""Hugging Face Transformers: a session around its `Trainer`, and the trainer that builds one from YAML."""
