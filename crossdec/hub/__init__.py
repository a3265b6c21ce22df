"""What leaves the project: the model card, exports and pushes."""
