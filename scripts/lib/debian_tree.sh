# shellcheck shell=bash
# Unpacks Debian packages of any release and architecture into a folder. Nothing is installed, no
# package's script runs, and no privilege is needed: apt works on a state of its own.

debian_mirror() {
  local mirror=${PYPLEX_DEBIAN_MIRROR:-}
  if [[ -z $mirror ]]; then
    # shellcheck disable=SC2016  # apt expands the field
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' |
      grep -E '/debian/?$' | sed -n 1p) || true
  fi
  [[ -n $mirror ]] || die "apt's sources name no Debian mirror. Set PYPLEX_DEBIAN_MIRROR to one"
  echo "$mirror"
}

# debian_apt STATE ARCHITECTURE ARGS...: apt-get, on the state in the folder STATE.
debian_apt() {
  local state=$1 architecture=$2
  shift 2
  apt-get -qq -y -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::Etc::Preferences=/dev/null -o Dir::Etc::PreferencesParts=/dev/null \
    -o Dir::State="$state" -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state/cache" \
    -o Dir::State::status=/dev/null -o APT::Architecture="$architecture" \
    -o APT::Architectures="$architecture" -o APT::Install-Recommends=false \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3 \
    -o Debug::NoLocking=true "$@"
}

# debian_has TREE PACKAGE...: whether debian_unpack has finished with all the packages.
debian_has() {
  local tree=$1 package
  shift
  for package; do
    [[ -e $tree.apt/finished/$package ]] || return 1
  done
}

# debian_unpack TREE RELEASE ARCHITECTURE FINISH PACKAGE...
# Adds the packages and their dependencies to TREE, then calls the function FINISH. After an
# interruption, it goes on from the package that it had reached.
debian_unpack() {
  local tree=$1 release=$2 architecture=$3 finish=$4 state=$1.apt
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror archive package
  shift 4
  [[ -d $tree ]] || rm -rf "$state"
  debian_has "$tree" "$@" && return
  have apt-get || die "the aarch64 tests need apt-get, to fetch Debian's packages"
  [[ -e $keyring ]] || die "$keyring is missing. Install debian-archive-keyring"
  mirror=$(debian_mirror)

  say "Unpacking Debian's $* ($release, $architecture) into $tree"
  mkdir -p "$tree/usr/"{bin,lib,sbin} "$state/"{lists/partial,cache/archives/partial,unpacked,finished}
  echo "deb [signed-by=$keyring] $mirror $release main" >"$state/sources.list"
  debian_apt "$state" "$architecture" update --error-on=any
  debian_apt "$state" "$architecture" install --download-only "$@"
  debian_apt "$state" "$architecture" autoclean

  ln -sfn usr/lib "$tree/lib"
  ln -sfn usr/bin "$tree/bin"
  ln -sfn usr/sbin "$tree/sbin"
  # shellcheck disable=SC2016  # the inner shell expands these
  for archive in "$state"/cache/archives/*.deb; do
    [[ -e $state/unpacked/${archive##*/} ]] || printf '%s\0' "$archive"
  done | xargs -0 -r -n 1 -P "$(nproc)" bash -c 'set -eo pipefail
    dpkg-deb --fsys-tarfile "$3" | tar -x -C "$1" --keep-directory-symlink --no-same-owner \
      --exclude=./usr/share/{doc,man,locale} --exclude=./usr/lib/libtorch-test
    touch "$2/${3##*/}"' - "$tree" "$state/unpacked"

  # An absolute link would lead out of the tree, to this machine's own file.
  find "$tree" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
    ln -sfn "$(realpath -sm --relative-to="${link%/*}" "$tree$(readlink "$link")")" "$link"
  done
  "$finish"
  for package; do
    touch "$state/finished/$package"
  done
}
