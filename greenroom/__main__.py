"""`python -m greenroom` is the `greenroom` command."""

from greenroom.cli.app import main

main()
