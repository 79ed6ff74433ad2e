#!/bin/sh
# Usage: unshare --map-root-user --mount sh read_only.sh BUILD CHECKOUT PROGRAM [ARGUMENT]...
#
# In its own mount namespace, hides the two folders, makes every mount read-only, and runs PROGRAM.
set -eu

mount -t tmpfs none "$1"
mount -t tmpfs none "$2"
shift 2

# A mount that another one covers cannot be changed, and cannot be reached either.
for point in $(findmnt --raw --noheadings --output TARGET); do
  mount -o remount,bind,ro "$point" 2>/dev/null || true
done
for folder in /tmp /var/tmp /dev/shm "$HOME" "$PWD" "${1%/*}"; do
  if [ -w "$folder" ]; then
    echo "$folder can still be written" >&2
    exit 1
  fi
done
exec "$@"
