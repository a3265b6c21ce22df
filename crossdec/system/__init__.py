"""Text files, safe outputs, devices and processes: nothing about translation."""
