import sys

from acpsim._cli import main

sys.exit(main())
