"""`python -m sfc_nfp` is the sfc-nfp command."""

import sys

from sfc_nfp.cli.main import main

sys.exit(main())
