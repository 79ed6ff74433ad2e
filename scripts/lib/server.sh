# shellcheck shell=bash disable=SC2154
# What the server's build and tests need. Needs pythons.sh.

# builds_server ARGUMENT...: whether the server is on, by these -D arguments or else as configured.
builds_server() {
  local setting
  setting=$( (cat "$build/CMakeCache.txt" 2>/dev/null || true; printf '%s\n' "${@#-D}") |
    sed -n 's/^PYPLEX_BUILD_SERVER[:A-Z]*=//p' | tail -n 1)
  [[ ! ${setting^^} =~ ^(OFF|NO|N|FALSE|0)$ ]]
}

# $cache/server-tools: the real clients and peers that the server is tested with.
ensure_server_tools() { ensure_cached server-tools check_server_tools create_server_tools; }
check_server_tools() {
  probe "$1/bin/python" has tritonclient pytest zstandard && [[ -x $1/bin/promtool && -x $1/bin/nginx ]]
}
create_server_tools() {
  ensure_base_python 10 13
  venv_create "$base_python" "$1" --no-compile 'tritonclient[http]' pytest zstandard
  provide_program "$1" promtool prometheus promtool
  provide_program "$1" nginx nginx nginx-light
}

# provide_program FOLDER PROGRAM PACKAGE...: makes FOLDER/bin/PROGRAM, from PATH or else from the
# first of the Debian packages that has it. Installing one would start a system service.
provide_program() {
  local folder=$1 program=$2 package
  if have "$program"; then
    ln -s "$(command -v "$program")" "$folder/bin/$program"
    return
  fi
  for package in "${@:3}"; do
    say "Unpacking $program from the package $package"
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package") || continue
    dpkg-deb --fsys-tarfile "$folder/${package}_"*.deb |
      tar -x -C "$folder/bin" --no-same-owner --strip-components=3 --wildcards "./usr/*bin/$program" || true
    rm "$folder/${package}_"*.deb
    if [[ -x $folder/bin/$program ]]; then return; fi
  done
  die "the server's tests need $program. Put it on PATH, or run apt-get update"
}
