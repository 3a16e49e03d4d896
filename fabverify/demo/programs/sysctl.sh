# sysctl -n NAME, or sysctl -w NAME=VALUE
file=$root/proc/sys
IFS=./
set -f
for part in ${2%%=*}; do file=$file/$part; done
[ -f "$file" ] || { echo "sysctl: cannot stat ${file#"$root"}: No such file or directory" >&2; exit 1; }
if [ "$1" = -w ]; then printf '%s\n' "${2#*=}" >"$file"; else cat "$file"; fi
