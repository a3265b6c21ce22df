"""`crossdec train`: from corpora and a budget to a finished model folder."""

import logging

# The command prints this logger's messages and all warnings. The other messages go only into a file.
headline = logging.getLogger("crossdec.training.report")
