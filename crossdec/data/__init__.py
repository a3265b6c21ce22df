"""Corpus readers, cleaning, the audit, the tokenizer, augmentation and batches."""
