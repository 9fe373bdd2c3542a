"""One program for each system. Each runs in its own virtual environment, and imports only what a user's would."""
