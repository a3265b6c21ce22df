"""One translation with the model's own numbers: a trace in Python, and a page that walks through it."""
