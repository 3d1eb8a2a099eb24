import sys

from recbole_hcmkr.cli import main

sys.exit(main())
