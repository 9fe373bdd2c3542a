"""An agent as its author writes it: a folder with instructions, configuration and tools."""
