"""Corpus readers, cleaning, the tokenizer and batches."""
