"""Makes `python -m fabverify` the same as `fabverify`."""

from fabverify.cli import main

main()
