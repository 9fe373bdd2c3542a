"""Containers and virtual machines. Each runs a second sandbox process, which gets the run's calls on its input."""
