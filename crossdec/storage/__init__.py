"""The model folder: finding, reading and writing it, and converting other families into it."""
