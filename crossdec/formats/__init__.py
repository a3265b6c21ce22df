"""Document formats: a file to segments, and their translations back into the file."""
