"""`python -m crossdec`, which is also how `accelerate launch -m crossdec` enters."""

import sys

from crossdec.cli import main

sys.exit(main())
