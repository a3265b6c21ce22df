from crossdec.storage.folder import SHORTLIST as FILE  # noqa  FORWARD
from crossdec.storage.shortlist import Shortlist  # noqa  FORWARD
