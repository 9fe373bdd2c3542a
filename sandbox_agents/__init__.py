"""What runs beside commands: the process supervisor, confinement and the file tools."""
