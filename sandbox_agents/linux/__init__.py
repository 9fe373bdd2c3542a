"""The kernel's means of confinement. These modules import on any system, and work on Linux."""
