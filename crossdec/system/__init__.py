"""Text files, atomic writes, devices and processes: nothing about translation."""
