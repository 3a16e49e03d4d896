# A unit's state is files in $state/units. As with systemd, a drop-in counts only once it has been
# loaded, and then only from the unit's next start.
for name; do :; done
name=${name%.service}
unit=$state/units/$name
case $1 in
  daemon-reload)
    for folder in "$root"/etc/systemd/system/*.service.d; do
      name=${folder##*/}
      [ ! -d "$folder" ] || cat "$folder"/*.conf >"$state/units/${name%.service.d}.loaded"
    done
    exit 0 ;;
  show)
    load=not-found active=inactive at_boot=
    [ ! -e "$root/usr/lib/systemd/system/$name.service" ] || load=loaded at_boot=disabled
    [ ! -e "$unit.enabled" ] || at_boot=enabled
    [ ! -e "$unit.active" ] || active=active
    printf 'LoadState=%s\nActiveState=%s\nUnitFileState=%s\n' "$load" "$active" "$at_boot"
    exit 0 ;;
esac
if [ ! -e "$root/usr/lib/systemd/system/$name.service" ]; then
  echo "Failed to $1 $name.service: Unit $name.service not found." >&2
  exit 5
fi
case $1 in
  start | restart | try-restart)
    [ "$1" != try-restart ] || [ -e "$unit.active" ] || exit 0
    if [ -e "$unit.broken" ]; then
      echo "Job for $name.service failed because the control process exited with error code." >&2
      exit 1
    fi
    : >>"$unit.loaded"
    [ "$1" = start ] && [ -e "$unit.active" ] || cat "$unit.loaded" >"$unit.active" ;;
  reload) ;;
  stop) rm -f "$unit.active" ;;
  enable) : >"$unit.enabled" ;;
  disable) rm -f "$unit.enabled" ;;
  *) echo "Unknown command verb $1." >&2; exit 1 ;;
esac
