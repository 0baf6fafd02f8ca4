"""Objectives, metrics and schedules as any boosting library uses them, and the built-in objectives and schedules."""
