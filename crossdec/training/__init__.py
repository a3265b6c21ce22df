"""The Trainer subclass, its optimizer and loss, presets and metrics."""
