"""What a deployment keeps in JetStream: journals, the index and large bodies."""
