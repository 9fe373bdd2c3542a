"""Removing old runs, and all that only they needed. docs/retention.md says why it is safe beside writers."""
