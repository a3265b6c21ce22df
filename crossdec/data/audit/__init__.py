"""Finding the suspect pairs of a corpus. The corpus is its own judge, so any language will do."""

from crossdec.data.audit.findings import Findings, Reason
from crossdec.data.audit.run import audit, warn_if_suspect
from crossdec.data.audit.swapped import refuse_swapped

__all__ = ["Findings", "Reason", "audit", "refuse_swapped", "warn_if_suspect"]
