"""`CrossDecTrainer` with its objective, optimizer and checkpoints, for any dataset."""
