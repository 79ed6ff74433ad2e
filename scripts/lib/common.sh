# shellcheck shell=bash
# What every script needs: its folders, messages, and set-up steps that survive an interruption.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034
build=$root/build
cache=${XDG_CACHE_HOME:-$HOME/.cache}/pyplex

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

usage_error() {
  printf '%s: %s\n\n' "${0##*/}" "$*" >&2
  usage >&2
  exit 2
}

# One job for each core, but only as many as have 1.5 GiB of memory each.
job_count() {
  local cores memory
  # nproc would obey these two, which are meant for compute threads.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  memory=$(awk '/^MemTotal:/ { print int($2 / 1572864) }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((memory < 1 ? 1 : memory < cores ? memory : cores))}"
}

# ensure_cached NAME CHECK CREATE: makes sure of the folder $cache/NAME. CHECK and CREATE are
# commands that take the folder. An environment cannot be made elsewhere and then renamed, so a
# marker file shows that a set-up began and did not end. Call it outside any condition, since
# `set -e` is what stops a failed CREATE.
ensure_cached() {
  local folder=$cache/$1 check=$2 create=$3
  mkdir -p "$cache"
  (
    flock --nonblock 9 || { say "Waiting for another script that is setting up $folder" && flock 9; }
    if [[ ! -e $folder.unfinished && -d $folder ]] && "$check" "$folder" 2>/dev/null; then exit 0; fi
    if [[ -e $folder ]]; then say "$folder is unfinished or out of date, so it is made again"; fi
    touch "$folder.unfinished"
    rm -rf "$folder"
    "$create" "$folder" >&2 </dev/null
    "$check" "$folder" || die "$folder was set up, but does not work"
    rm "$folder.unfinished"
  ) 9>"$folder.lock"
}
