# The modules that can be loaded are named in $state/modules.
for name; do :; done
[ "$name" != nvidia-peermem ] || name=nvidia_peermem
if [ ! -e "$state/modules/$name" ]; then
  echo "modprobe: FATAL: Module $name not found in directory /lib/modules" >&2
  exit 1
fi
[ "$1" != --show-depends ] || { echo "insmod /lib/modules/$name.ko"; exit; }
mkdir -p "$root/sys/module/$name"
echo live >"$root/sys/module/$name/initstate"
