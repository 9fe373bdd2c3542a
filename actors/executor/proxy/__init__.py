"""The proxy through which a sandbox reaches its listed hosts. It is loaded only where a policy lists some."""
