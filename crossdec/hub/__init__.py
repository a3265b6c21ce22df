"""Model folders: loading, saving, conversion, the card and publishing."""
