"""`CrossDecTrainer` with its objective, optimizer and checkpoints, for any dataset."""

# Defaults that `CrossDecTrainingArguments` and `crossdec train` share. The command reads them without torch.
WARMUP_STEPS = 100
DECAY_SHARE = 0.7
LABEL_SMOOTHING = 0.1
AVERAGE_LAST = 0.0
