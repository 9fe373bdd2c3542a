"""Where settings come from: the layers, the variables, and which folders are trusted."""
