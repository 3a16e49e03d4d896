# An installed package is a file in $state/packages. Every name exists, but for no-such-package.
while [ $# -gt 0 ] && [ "$1" != install ]; do shift; done
[ $# -eq 0 ] || shift
for name; do
  [ "$name" != no-such-package ] || { echo "E: Unable to locate package $name" >&2; exit 100; }
done
for name; do
  : >"$state/packages/${name##*/}"
  echo "Setting up $name ..."
done
