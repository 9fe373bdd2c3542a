"""The executor's part of verification: finding the checks, recognising them, and binding each to its inputs."""
