# shellcheck shell=bash disable=SC2034
# The system packages that the scripts use, and their installation. Needs common.sh.
#
# Each entry is "Debian package:what it provides". What it provides is a header if it ends in .h
# or .hpp, else a program. A package is installed only if that is missing.

build_packages=(
  "g++:${CXX:-c++}"
  cmake:cmake
  ninja-build:ninja
  libdlpack-dev:dlpack/dlpack.h
  libdw-dev:elfutils/libdwfl.h
  libelf-dev:gelf.h
  libzip-dev:zip.h
  zlib1g-dev:zlib.h
  libzstd-dev:zstd.h
  libcli11-dev:CLI/CLI.hpp
  nlohmann-json3-dev:nlohmann/json.hpp
  libgtest-dev:gtest/gtest.h
  libgmock-dev:gmock/gmock.h
)
server_packages=(
  libboost-dev:boost/beast/http/basic_parser.hpp
  libfmt-dev:fmt/compile.h
  libsimdjson-dev:simdjson.h
  libssl-dev:openssl/ssl.h
  prometheus-cpp-dev:prometheus/registry.h
)
grpc_packages=(
  libgrpc++-dev:grpcpp/server.h
  libprotobuf-dev:google/protobuf/message.h
  libprotozero-dev:protozero/pbf_reader.hpp
  pkg-config:pkg-config
)
optional_build_packages=(ccache:ccache)

test_packages=(
  binutils:readelf
  curl:curl
  gdb:gdb
  gfortran:gfortran
  openssl:openssl
  pkg-config:pkg-config
  zstd:zstd
)
full_test_packages=(
  clang:clang++
  git:git
  dpkg-dev:dpkg-shlibdeps
  file:file
  libjemalloc-dev:jemalloc/jemalloc.h
  libgoogle-perftools-dev:gperftools/tcmalloc.h
)
# The loader's fixtures are built with each compiler and linker at hand.
optional_test_packages=(clang:clang lld:ld.lld mold:mold)

is_provided() {
  case $1 in
    *.h | *.hpp)
      printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
        "${CXX:-c++}" -x c++ -E - &>/dev/null
      ;;
    *) have "$1" ;;
  esac
}

missing_packages() {
  local entry
  for entry; do is_provided "${entry#*:}" || echo "$entry"; done
}

# Fails if this system has no apt, or if this user cannot run it.
apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  have apt-get || return 1
  if ((EUID != 0)); then
    have sudo || return 1
    as_root=(sudo "${as_root[@]}")
  fi
  say "Installing system packages: $*"
  # apt refuses to run until an interrupted installation has been finished.
  if compgen -G '/var/lib/dpkg/updates/*' >/dev/null; then
    "${as_root[@]}" dpkg --configure -a >&2 || return 1
  fi
  "${as_root[@]}" apt-get update -qq >&2 || say "Going on with the package lists at hand"
  "${as_root[@]}" apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 \
    "$@" >&2 </dev/null
}

# Installs what is missing. If it cannot, it lists that and fails.
install_packages() {
  local missing entry
  mapfile -t missing < <(missing_packages "$@")
  if ((${#missing[@]} == 0)) || apt_install "${missing[@]%%:*}"; then return 0; fi
  say "These are missing, and could not be installed with apt:"
  for entry in "${missing[@]}"; do
    printf '    %-24s (%s on Debian and Ubuntu)\n' "${entry#*:}" "${entry%%:*}" >&2
  done
  return 1
}

require_packages() {
  install_packages "$@" || die "install them with this system's package manager, and run this again"
}

suggest_packages() { install_packages "$@" || say "Going on without them"; }
