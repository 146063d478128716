# onceward check --blackbox -- sh busybox_launcher.sh
# crond reads only the crontabs that root owns, so this needs root.
directory=$(dirname "$ONCEWARD_CRONTAB")/crontabs
mkdir -p "$directory"
cp "$ONCEWARD_CRONTAB" "$directory/$(id -un)"
exec busybox crond -f -L /dev/stderr -c "$directory"
