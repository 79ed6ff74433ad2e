# shellcheck shell=bash disable=SC2154
# What the server's build and tests need. Needs pythons.sh.

# is_on OPTION ARGUMENT...: whether a CMake option that is on by default is on, by these -D
# arguments or else as configured.
is_on() {
  local option=$1 setting
  shift
  setting=$( (cat "$build/CMakeCache.txt" 2>/dev/null || true; printf '%s\n' "${@#-D}") |
    sed -n "s/^${option}[:A-Z]*=//p" | tail -n 1)
  [[ ! ${setting^^} =~ ^(OFF|NO|N|FALSE|0)$ ]]
}
builds_server() { is_on PYPLEX_BUILD_SERVER "$@"; }
builds_grpc() { builds_server "$@" && is_on PYPLEX_BUILD_GRPC "$@"; }

# $cache/server-tools: the real clients and peers that the server is tested with.
ensure_server_tools() { ensure_cached server-tools check_server_tools create_server_tools; }
check_server_tools() {
  probe "$1/bin/python" has tritonclient grpc grpc_health openai httpx_sse pytest zstandard &&
    [[ -x $1/bin/promtool && -x $1/bin/nginx ]]
}
create_server_tools() {
  ensure_base_python 10 13
  venv_create "$base_python" "$1" --no-compile 'tritonclient[grpc,http]' \
    grpcio-health-checking openai httpx httpx-sse pytest zstandard
  provide_program "$1" promtool prometheus promtool
  provide_program "$1" nginx nginx nginx-light
}

# $cache/client-tools: each client that the guide shows, for the full tests. KServe's is large.
ensure_client_tools() {
  ensure_perf_analyzer
  ensure_cached client-tools check_client_tools create_client_tools
}
check_client_tools() { probe "$1/bin/python" has tritonclient grpc kserve openai httpx_sse; }
create_client_tools() {
  ensure_base_python 10 13
  venv_create "$base_python" "$1" 'tritonclient[grpc,http]' kserve openai httpx httpx-sse
}

# $cache/perf-analyzer/bin/perf_analyzer. This is the last release that runs on Debian 12's glibc.
# It links the CUDA runtime, but needs no GPU.
ensure_perf_analyzer() {
  require_packages libb64-dev:b64/cdecode.h
  ensure_cached perf-analyzer check_perf_analyzer create_perf_analyzer
}
check_perf_analyzer() { "$1/bin/perf_analyzer" --version >/dev/null; }
create_perf_analyzer() {
  ensure_base_python 10 13
  venv_create "$base_python" "$1/wheels" --no-compile --no-deps tritonclient==2.51.0 \
    nvidia-cuda-runtime-cu12
  local cuda=("$1"/wheels/lib/*/site-packages/nvidia/cuda_runtime/lib)
  mkdir "$1/bin"
  printf '#!/bin/bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "${cuda[0]}" \
    "$1/wheels/bin/perf_analyzer" >"$1/bin/perf_analyzer"
  chmod +x "$1/bin/perf_analyzer" "$1/wheels/bin/perf_analyzer"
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
