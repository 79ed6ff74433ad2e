# shellcheck shell=bash disable=SC2154
# The Python environments that the scripts keep in the cache. Needs system_packages.sh.

conda_tool() { command -v micromamba || command -v mamba || command -v conda; }

# conda_create FOLDER SPEC...
conda_create() {
  say "Installing ${*:2} from conda-forge into $1"
  "$(conda_tool)" create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}

# conda_create_with_torch FOLDER PYTHON_VERSION TORCH_VERSION NUMPY: an empty version is
# any. torch is PyPI's where conda-forge has none for the machine.
conda_create_with_torch() {
  conda_create "$1" "python=$2" "pytorch=${3:-*}=cpu*" "$4" && return
  say "conda-forge could not supply that for $(uname -m), so trying pip"
  rm -rf "$1"
  conda_create "$1" "python=$2" pip
  "$1/bin/python" -I -m pip install --progress-bar off "torch${3:+==$3}" "$4"
}

# venv_create BASE_PYTHON FOLDER REQUIREMENT...
venv_create() {
  say "Installing ${*:3} with pip into $2"
  "$1" -I -m venv "$2"
  "$2/bin/python" -I -m pip install --progress-bar off "${@:3}"
}

# probe PYTHON QUESTION [ARGUMENT]...: see probe_python.py.
probe() { "$1" -I "$root/scripts/lib/probe_python.py" "${@:2}"; }

# Prints the executable that a name, a path or an environment's folder stands for. The Python is
# asked for its own path, which sees through pyenv's shims.
resolve_python() {
  local given=$1 executable
  if [[ -d $given ]]; then given=$given/bin/python; fi
  have "$given" || die "cannot run $given: there is no such program"
  executable=$(probe "$given" embeddable) || die "cannot build a bridge for $given"
  [[ -x $executable ]] || die "$given is not a Python"
  echo "$executable"
}

# find_base_python OLDEST NEWEST: prints the newest Python 3.x in that range that pyplex can embed
# and that can make a venv.
find_base_python() {
  local minor candidate
  for ((minor = $2; minor >= $1; minor--)); do
    for candidate in "python3.$minor" "/usr/bin/python3.$minor" \
      "${PYENV_ROOT:-$HOME/.pyenv}/versions/3.$minor".*/bin/python; do
      if probe "$candidate" base 2>/dev/null; then return 0; fi
    done
  done
  return 1
}

# The same, but installs one if there is none. It sets base_python.
ensure_base_python() {
  if base_python=$(find_base_python "$1" "$2"); then return 0; fi
  if conda_tool >/dev/null; then
    base_version=3.$2
    ensure_cached "base-python-$base_version" check_base_python create_base_python
    base_python=$cache/base-python-$base_version/bin/python
    return 0
  fi
  apt_install python3-dev python3-venv || true
  base_python=$(find_base_python "$1" "$2") ||
    die "found no Python from 3.$1 to 3.$2 with headers, a shared libpython and the venv module." \
      "Install one, or put micromamba, mamba or conda on PATH"
}
check_base_python() { probe "$1/bin/python" base >/dev/null; }
create_base_python() { conda_create "$1" "python=$base_version" pip; }

# $cache/python: the default, for the demo and the tests.
ensure_default_python() { ensure_cached python check_default_python create_default_python; }
check_default_python() { probe "$1/bin/python" has torch numpy pytest; }
create_default_python() {
  if conda_tool >/dev/null; then
    if conda_create "$1" python=3.13 'pytorch>=2.14=cpu*' numpy 'pybind11>=3' pytest pip; then
      return 0
    fi
    say "conda-forge could not supply that for $(uname -m), so trying pip"
    rm -rf "$1"
  fi
  ensure_base_python 10 13
  venv_create "$base_python" "$1" torch numpy 'pybind11>=3' pytest
}

# $cache/python-oldest: the oldest Python and torch that pyplex supports.
ensure_oldest_python() { ensure_cached python-oldest check_oldest_python create_oldest_python; }
check_oldest_python() { probe "$1/bin/python" has torch numpy; }
create_oldest_python() {
  if conda_tool >/dev/null; then
    conda_create_with_torch "$1" 3.10 '1.13.*' 'numpy<2'
  else
    ensure_base_python 10 10
    venv_create "$base_python" "$1" 'torch==1.13.*' 'numpy<2'
  fi
}

# $cache/python-newest: PyPI's wheels, as new as they were when it was made.
ensure_newest_python() { ensure_cached python-newest check_newest_python create_newest_python; }
check_newest_python() { probe "$1/bin/python" has torch torchvision numpy; }
create_newest_python() {
  ensure_base_python 11 13
  venv_create "$base_python" "$1" torch torchvision numpy
}

# $cache/python-extras: the default Python's packages, with those of the extras in pyproject.toml.
extras_packages=(huggingface-hub pillow protobuf sentence-transformers transformers)
ensure_extras_python() {
  ensure_default_python
  ensure_cached python-extras check_extras_python create_extras_python
}
check_extras_python() {
  [[ $(<"$1/.packages") == "${extras_packages[*]}" ]] && probe "$1/bin/python" has torch
}
create_extras_python() {
  local default=("$cache"/python/lib/python3.??/site-packages)
  say "Installing ${extras_packages[*]} with pip into $1"
  "$cache/python/bin/python" -I -m venv --without-pip "$1"
  echo "${default[0]}" >"$1/${default[0]#"$cache/python/"}/default-python.pth"
  "$1/bin/python" -I -m pip install --progress-bar off --no-compile "${extras_packages[@]}"
  echo "${extras_packages[*]}" >"$1/.packages"
}

# ensure_pybind11 PYTHON...: sets pybind11_include to the headers of pybind11 3. They come from
# one of those Pythons, or else from the cache, so that nothing is added to a user's environment.
ensure_pybind11() {
  local python
  for python in "$@" "$cache/python/bin/python"; do
    if pybind11_include=$(probe "$python" pybind11 2>/dev/null); then return 0; fi
  done
  ensure_cached pybind11 check_pybind11 create_pybind11
  # shellcheck disable=SC2034
  pybind11_include=$(probe "$cache/pybind11/bin/python" pybind11)
}
check_pybind11() { probe "$1/bin/python" pybind11 >/dev/null; }
create_pybind11() {
  ensure_base_python 10 14
  venv_create "$base_python" "$1" 'pybind11>=3'
}

# take_python ARGUMENT...: sets python to the value of --python, and other_arguments to the rest.
take_python() {
  python=
  other_arguments=()
  while (($#)); do
    case $1 in
      --python=?*) python=${1#*=} ;;
      --python)
        [[ -n ${2-} ]] || usage_error "$1 needs a value"
        python=$2 && shift
        ;;
      *) other_arguments+=("$1") ;;
    esac
    shift
  done
}

# Makes sure that $python has torch and numpy. If it is empty, it becomes the default Python.
ensure_torch_python() {
  if [[ -z $python ]]; then
    ensure_default_python
    python=$cache/python/bin/python
  fi
  python=$(resolve_python "$python")
  probe "$python" has torch numpy || die "install them there, or leave out --python"
}
