import sys

from hitch_cli.main import main

sys.exit(main())
