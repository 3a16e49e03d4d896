"""Where the files that ship inside the package are."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent
PLAYBOOKS = PACKAGE / "playbooks"
TEMPLATES = PACKAGE / "templates"

# Under a fabverify_root, the only folder from which `apply` runs systemctl and its like.
STAND_INS = "opt/fabverify-stand-ins"
