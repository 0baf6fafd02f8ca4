"""Reads tables and turns them into features, by a schema that is stored with the model."""
