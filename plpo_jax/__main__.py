import sys

from plpo_jax.cli.main import main

sys.exit(main())
