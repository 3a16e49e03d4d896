"""Where the files that ship inside the package are."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent
PLAYBOOKS = PACKAGE / "playbooks"
TEMPLATES = PACKAGE / "templates"
