# shellcheck shell=bash disable=SC2154
# Builds with Clang's sanitizers, each into a tree of its own. Needs all.sh.

has_clang_runtimes() {
  clang++ -fsanitize=fuzzer,address,undefined -x c++ -o /dev/null - &>/dev/null \
    <<<'extern "C" int LLVMFuzzerTestOneInput() { return 0; }'
}

# configure_instrumented SANITIZERS FLAGS [-DNAME=VALUE]...: sets up $build.
configure_instrumented() {
  require_packages "${build_packages[@]}" "${server_packages[@]}" "${grpc_packages[@]}" \
    clang:clang++ zstd:zstd
  suggest_packages "${optional_build_packages[@]}" llvm:llvm-symbolizer
  has_clang_runtimes || apt_install libclang-rt-dev ||
    die "Clang lacks its sanitizers' runtimes (libclang-rt-dev on Debian and Ubuntu)"
  ensure_default_python
  python=$cache/python/bin/python
  ensure_pybind11 "$python"
  local options=(
    -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None
    -DPYPLEX_SANITIZE="$1" "-DCMAKE_"{C,CXX}"_FLAGS=$2 -gline-tables-only"
    -DPYPLEX_PYTHONS="$python" -DPYPLEX_PYBIND11_INCLUDE_DIR="$pybind11_include"
  )
  if have ccache; then options+=(-DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache); fi
  cmake -S "$root" -B "$build" -G Ninja --log-level=NOTICE "${options[@]}" "${@:3}"
}

build_targets() { cmake --build "$build" --parallel "$(job_count)" --target "$@"; }

# Before Clang 18, the runtimes crash at random on kernels that spread mappings over 32 bits.
with_fixed_addresses() {
  if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}

export UBSAN_OPTIONS=print_stacktrace=1${UBSAN_OPTIONS:+:$UBSAN_OPTIONS}
