from crossdec.engines import Heads, Hypothesis  # noqa  FORWARD
from crossdec.engines.options import DEFAULT_BEAM_THRESHOLD  # noqa  FORWARD
