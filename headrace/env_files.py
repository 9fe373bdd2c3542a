"""Which files are taken to hold secrets. They stay off the bus, and out of a command's sight."""

_TEMPLATES = (".example", ".sample", ".template", ".dist")


def is_env_file(name: str) -> bool:
    name = name.lower()
    return name in (".env", ".envrc") or (name.startswith(".env.") and not name.endswith(_TEMPLATES))
