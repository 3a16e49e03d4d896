# Answers only for a package's status.
for name; do :; done
[ -e "$state/packages/$name" ] || { echo "dpkg-query: no packages found matching $name" >&2; exit 1; }
printf 'installed '
