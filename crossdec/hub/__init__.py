"""The model card, and publishing a model on the Hub."""
