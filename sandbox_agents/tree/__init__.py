"""A workspace's hash tree. It is made outside the sandbox, so no command can tell it what to say."""
