"""Workspace snapshots: their stored form, and making, reading and restoring them."""
