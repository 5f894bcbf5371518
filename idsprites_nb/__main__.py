import sys

from idsprites_nb.cli import main

sys.exit(main())
