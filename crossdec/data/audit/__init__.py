"""Finding the suspect pairs of a corpus. The corpus is its own judge, so any language will do."""

from crossdec.data.audit.findings import Findings, Reason
from crossdec.data.audit.run import audit, warn_if_suspect

__all__ = ["Findings", "Reason", "audit", "warn_if_suspect"]
