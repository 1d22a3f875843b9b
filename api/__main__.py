"""`python -m egoview` is the same as `egoview`."""

from egoview.scripts.cli import main

if __name__ == "__main__":
    main()
