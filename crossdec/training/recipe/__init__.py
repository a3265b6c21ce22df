"""`crossdec train`: from corpora and a budget to a finished model folder."""
