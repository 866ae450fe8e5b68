"""`python -m hlosim`."""

from .cli.main import main

main()
