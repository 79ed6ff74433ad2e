# shellcheck shell=bash disable=SC2154
# Sets up what cross-builds and runs aarch64 code, in the folder $aarch64. Each step does nothing
# once it has finished, and is safe to repeat after an interruption.

aarch64=$cache/aarch64
toolchain=$aarch64/toolchain # conda-forge's GCC and qemu, and a native Python
sysroot=$aarch64/sysroot     # Debian 13 for arm64
target_python=$sysroot/usr/bin/python3.13
emulator=$aarch64/bin/qemu-aarch64
# shellcheck disable=SC2034
cross_options=(
  -DCMAKE_TOOLCHAIN_FILE="$root/cmake/toolchains/aarch64-linux-gnu.cmake"
  -DCMAKE_SYSROOT="$sysroot"
  -DCMAKE_CROSSCOMPILING_EMULATOR="$emulator"
  -DPYPLEX_CROSS_PREFIX="$aarch64/bin/aarch64-linux-gnu-"
)

# write_script FILE: makes a bash script of standard input. An unchanged one keeps its time, which
# ccache and Ninja look at.
write_script() {
  local text
  text=$(echo '#!/bin/bash' && cat)
  [[ -x $1 && $(<"$1") == "$text" ]] && return
  mkdir -p "$(dirname "$1")"
  echo "$text" >"$1.new"
  chmod +x "$1.new"
  mv "$1.new" "$1"
}

# ensure_conda_tools NAME PACKAGE...: the environment $aarch64/NAME, of conda-forge's packages.
ensure_conda_tools() {
  local conda_packages=("${@:2}")
  ensure_cached "aarch64/$1" check_conda_tools create_conda_tools
}
check_conda_tools() { [[ $(<"$1/.packages") == "${conda_packages[*]}" ]]; }
create_conda_tools() {
  conda_tool >/dev/null ||
    die "the cross compiler and qemu come from conda-forge. Put micromamba, mamba or conda on PATH"
  conda_create "$1" "${conda_packages[@]}"
  # This file only adds the environment's own x86-64 libraries to every binary's search path.
  rm -f "$1"/lib/gcc/*/*/specs
  echo "${conda_packages[*]}" >"$1/.packages"
}

set_up_toolchain() {
  [[ $(uname -m) == x86_64 ]] ||
    die "this script cross-builds on x86-64. On an Arm machine, use scripts/build and scripts/test"
  # Its linker emits RELR, and its qemu knows the Neoverse CPUs and follows child processes.
  ensure_conda_tools toolchain gxx_impl_linux-aarch64=14 qemu-execve-aarch64=10 python=3.13 pybind11=3

  # The start files, libgcc and libstdc++ are Debian's. conda-forge's have no BTI notes, and would
  # switch BTI off in everything that we link.
  local triple=aarch64-linux-gnu tools=$toolchain/bin/aarch64-conda-linux-gnu tool
  local include=$sysroot/usr/include libraries=$sysroot/usr/lib/aarch64-linux-gnu
  local flags=(--sysroot="$sysroot" -B "$sysroot/usr/lib/gcc/$triple/14" -B "$libraries"
    -idirafter "$include/$triple" "-Wl,-rpath-link,$libraries")
  local cxx_flags=(-nostdinc++ -isystem "$include/c++/14" -isystem "$include/$triple/c++/14")
  write_script "$aarch64/bin/$triple-gcc" <<<"exec ${tools@Q}-gcc ${flags[*]@Q} \"\$@\""
  write_script "$aarch64/bin/$triple-g++" <<<"exec ${tools@Q}-g++ ${flags[*]@Q} \"\$@\" ${cxx_flags[*]@Q}"
  for tool in ar ld nm objcopy objdump ranlib readelf strip; do
    ln -sf "$tools-$tool" "$aarch64/bin/$triple-$tool"
  done

  write_script "$emulator" <<SCRIPT
unset PYTHONDONTWRITEBYTECODE OPENBLAS_CORETYPE
export QEMU_CPU=\${QEMU_CPU:-neoverse-n2} QEMU_LD_PREFIX=${sysroot@Q}
export QEMU_EXECVE=${toolchain@Q}/bin/qemu-execve-aarch64
exec "\$QEMU_EXECVE" "\$@"
SCRIPT
}

# compile_python FOLDER...: writes .pyc files with the native Python, which is many times quicker
# at it than the emulated one. That compiles what is left out here if it ever needs to.
compile_python() {
  "$toolchain/bin/python" -I -W ignore -m compileall -qq -j 0 \
    -x '/(tests?|_inductor|_dynamo|onnx|f2py|testing/_internal)/' "$@"
}

# Does what the packages' own installation scripts would have done.
finish_sysroot() {
  local libraries=$sysroot/usr/lib/aarch64-linux-gnu library
  for library in "$libraries"/openblas-pthread/lib{blas.so.3,lapack.so.3,openblas.so.0}; do
    if [[ -e $library ]]; then ln -sfr "$library" "$libraries/${library##*/}"; fi
  done
  # Without a cache of its own, the guest would read this machine's.
  "$emulator" "$sysroot/usr/sbin/ldconfig" -r "$sysroot"
  if [[ -x $target_python ]]; then
    compile_python "$sysroot"/usr/lib/python3.13 \
      "$sysroot"/usr/lib/python3/dist-packages/{numpy,torch,torchgen,typing_extensions.py}
  fi
}

# install_wheels FOLDER: installs those that $wheels lists.
install_wheels() {
  say "Installing PyPI's aarch64 wheels of ${wheels[*]} into $1"
  "$toolchain/bin/python" -I -m pip install --quiet --root-user-action ignore --no-compile \
    --no-cache-dir --only-binary :all: --platform=manylinux{2014,_2_{17..41}}_aarch64 \
    --target "$1" "${wheels[@]}"
}

# $aarch64/wheels: a venv of Debian's Python with PyPI's wheels, as new as they were when it was
# made. It takes about 6 GiB, since torch's wheel for Arm comes with CUDA.
check_wheels() { [[ $(<"$1/.packages") == "${wheels[*]}" ]]; }
create_wheels() {
  local packages=$1/lib/python3.13/site-packages
  install_wheels "$packages"
  compile_python "$packages"/{numpy,torch,torchgen,typing_extensions.py}
  mkdir "$1/bin"
  ln -s "$target_python" "$1/bin/python"
  printf '%s\n' "home = ${target_python%/*}" "include-system-site-packages = false" \
    "version = 3.13" >"$1/pyvenv.cfg"
  echo "${wheels[*]}" >"$1/.packages"
}

# $aarch64/libraries: further wheels, for PYTHONPATH, which can change without fetching torch again.
create_libraries() {
  install_wheels "$1"
  compile_python "$1"/{numpy,scipy,sklearn,joblib,tokenizers}
  echo "${wheels[*]}" >"$1/.packages"
}
set_up_libraries() {
  local wheels=(scikit-learn 'tokenizers==0.23.*') # as transformers 5.27 uses
  ensure_cached aarch64/libraries check_wheels create_libraries
}

# What only the full suite uses.
set_up_matrix() {
  local wheels=(torch numpy)
  ensure_cached aarch64/wheels check_wheels create_wheels
  set_up_libraries
  debian_unpack "$aarch64/kernel-16k" trixie arm64 true linux-image-arm64-16k busybox-static
  debian_unpack "$aarch64/qemu-system" trixie amd64 true qemu-system-arm
  # Later versions of qemu have lost the option that sets the page size.
  debian_unpack "$aarch64/qemu-64k" bookworm amd64 true qemu-user-static
  ensure_conda_tools oldest-toolchain gxx_impl_linux-64=10 sysroot_linux-64=2.28 \
    cli11 dlpack elfutils gmock gtest libzip nlohmann_json zlib zstd \
    fmt libboost-headers openssl prometheus-cpp simdjson
  ensure_conda_tools oldest-glibc gxx_impl_linux-aarch64=14 sysroot_linux-aarch64=2.28
}

# set_up loader|all|server|full
set_up() {
  local packages=(libc-bin libstdc++-14-dev libgtest-dev libgmock-dev)
  if [[ $1 != loader ]]; then
    packages+=(libpython3-dev libopenblas0-pthread python3-numpy python3-torch)
    mapfile -t -O "${#packages[@]}" packages < <(
      grep -oP 'PACKAGE \K[a-z0-9][-+.a-z0-9]*-dev' "$root/third_party/Dependencies.cmake")
  fi
  if [[ $1 == server || $1 == full ]]; then packages+=("${server_packages[@]%%:*}"); fi
  set_up_toolchain
  debian_unpack "$sysroot" trixie arm64 finish_sysroot "${packages[@]}"
  if [[ $1 == full ]]; then set_up_matrix; fi
}

# one_at_a_time COMMAND...: all checkouts share the folder, so they take turns to change it.
one_at_a_time() {
  mkdir -p "$aarch64"
  {
    flock 9
    "$@"
  } 9>"$aarch64/.lock"
}
