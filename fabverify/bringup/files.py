"""A file with a given text, replaced so that a reader sees the old one or the new one."""

import difflib
import hashlib
import shlex
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from fabverify.bringup.operation import Change, said
from fabverify.model.units import KIB

# The text travels as one argument of sh, which Linux limits to 128 KiB.
MAX_QUOTED_BYTES = 96 * KIB

_NEW_MODE = 0o644
_CONTENT = "content follows\n"

_FINGERPRINT = """fingerprint() {
  if [ -e "$1" ]; then sum=$(sha256sum <"$1") || exit; else sum=none; fi
  sum=${sum%% *}
}
"""
_INSPECT = rf"""[ ! -e "$file" ] || [ -f "$file" ] || die 'it is not a regular file'
fingerprint "$file"
echo "sum=$sum"
[ -e "$file" ] || exit 0
listing=$(ls -ldn -- "$file") || exit
echo "mode=${{listing%% *}}"
printf '{_CONTENT}'
head -c {2 * MAX_QUOTED_BYTES} <"$file"
"""
# Neither the draft's name nor the backup's ends in .conf, so no daemon reads them. Copying the old
# file first gives the draft its owner, ACL and SELinux label.
_REPLACE = r"""set -e
umask 022
fingerprint "$file"
[ "$sum" = "$shown" ] || die 'it has changed since the diff was made'
mkdir -p -- "${file%/*}/"
draft=
trap 'rm -f -- "$draft"' EXIT
trap 'exit 143' HUP INT PIPE TERM
draft=$(mktemp "${file%/*}/.${file##*/}.XXXXXX")
if [ -e "$file" ]; then
  cp -a -- "$file" "$draft"
  chown --reference="$file" -- "$draft"
  chmod u+w -- "$draft"
fi
printf %s "$text" >"$draft"
chmod "${mode:---reference=$file}" -- "$draft"
sync -- "$draft"
fingerprint "$draft"
[ "$sum" = "$wanted" ] || die 'the new text was not written whole'
[ ! -e "$file" ] || cp -a -- "$file" "$file.$(date +%Y%m%d-%H%M%S).$$~"
mv -f -- "$draft" "$file"
"""


@dataclass(frozen=True, slots=True)
class FileText:
    path: str
    text: str
    mode: int | None = None  # None keeps the old file's

    @property
    def inspection(self) -> str:
        return f"resolve {shlex.quote(self.path)}\n{_FINGERPRINT}{_INSPECT}"

    def change(self, printed: str) -> Change | None:
        heading, _, old_text = printed.partition(_CONTENT)
        state = said(heading)
        is_new, wanted = state["sum"] == "none", hashlib.sha256(self.text.encode()).hexdigest()
        mode = _NEW_MODE if is_new and self.mode is None else self.mode
        has_mode = mode is None or state.get("mode", "")[1:10] == stat.filemode(mode)[1:]
        if state["sum"] == wanted and has_mode:
            return None
        variables = {
            "shown": state["sum"],
            "wanted": wanted,
            "mode": "" if mode is None else f"{mode:04o}",
            "text": self.text,
        }
        assignments = "".join(f"{name}={shlex.quote(text)}\n" for name, text in variables.items())
        summary = f"{'create' if is_new else 'replace'} {self.path}"
        return Change(
            summary if self.mode is None or has_mode else f"{summary}, with mode {self.mode:04o}",
            f"resolve {shlex.quote(self.path)}\n{assignments}{_FINGERPRINT}{_REPLACE}",
            "\n".join(_diff(old_text, self.text)),
        )


def _diff(old: str, new: str) -> Iterator[str]:
    """Unified, without the two lines that name the files."""
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2)
    if not (hunks := list(lines)[2:]) and old != new:
        yield "(only the line endings differ)"
    yield from hunks
