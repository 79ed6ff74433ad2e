# shellcheck shell=bash disable=SC2154
# The further environments that the full suite runs pyplex on. Needs pythons.sh.

# Adds the libraries under test to $cache/python-newest, so that PyPI's torch is there only once.
ensure_libraries_python() {
  local python=$cache/python-newest/bin/python
  ensure_newest_python
  (
    flock 9
    probe "$python" has transformers scipy pandas sklearn cv2 onnxruntime onnx yaml cffi pytest \
      hypothesis memray 2>/dev/null && exit
    say "Installing the libraries under test with pip into $cache/python-newest"
    "$python" -I -m pip install --progress-bar off transformers scipy pandas scikit-learn \
      opencv-python-headless onnxruntime onnx pyyaml cffi pytest hypothesis memray >&2
  ) 9>"$cache/python-newest.lock"
}

has_torch() { probe "$1/bin/python" has torch numpy; }
has_numpy() { probe "$1/bin/python" has numpy; }

create_python_314() { conda_create_with_torch "$1" 3.14 '' numpy; }

# conda-forge has no torch for it, so that is PyPI's. CUDA's libraries take 3 GiB and are the same
# for every Python, so they are linked from python-newest.
create_free_threaded_python() {
  local version newest=("$cache"/python-newest/lib/python3.*/site-packages)
  version=$(echo "${newest[0]}"/torch-*.dist-info)
  version=${version##*/torch-}
  conda_create "$1" python=3.14 python-freethreading pip
  "$1/bin/python" -I -m pip install --progress-bar off --root-user-action ignore --no-deps \
    "torch==${version%.dist-info}" numpy typing_extensions filelock
  ln -s "${newest[0]}/nvidia" "$1/lib/python3.14t/site-packages/nvidia"
}

# uv's layout: a Python that was moved after it was built, behind a link named for its minor
# version, and a venv that uv made of it. uv's own builds are in no registry, so it is conda-forge's.
create_uv_python() {
  local installs=$1/share/uv/python name
  name=linux-$(uname -m)-gnu
  conda_create "$1/built" python=3.13
  venv_create "$1/built/bin/python" "$1/tools" uv
  mkdir -p "$installs"
  mv "$1/built" "$installs/cpython-3.13.0-$name"
  ln -s "cpython-3.13.0-$name" "$installs/cpython-3.13-$name"
  "$1/tools/bin/uv" venv --quiet --offline --no-cache --no-config --allow-existing \
    --python "$installs/cpython-3.13-$name/bin/python3.13" "$1"
  "$installs/cpython-3.13-$name/bin/python3.13" -I -m pip --python "$1/bin/python" install \
    --progress-bar off numpy
}

ensure_system_python() {
  local version
  probe /usr/bin/python3 has torch numpy test.test_os 2>/dev/null && return
  version=$(readlink /usr/bin/python3)
  apt_install python3-dev python3-torch python3-numpy "lib${version##*/}-testsuite" ||
    die "the full suite needs the system's Python, with its headers, its tests, torch and numpy"
}

# Exports each environment's executable for the tests, and lists them in matrix_pythons.
ensure_matrix() {
  conda_tool >/dev/null ||
    die "the full suite takes Pythons from conda-forge. Put micromamba, mamba or conda on PATH"
  ensure_libraries_python
  ensure_cached python-3.14 has_torch create_python_314
  ensure_cached python-3.14t has_torch create_free_threaded_python
  ensure_cached python-uv has_numpy create_uv_python
  ensure_system_python
  export PYPLEX_TEST_LIBRARIES_PYTHON=$cache/python-newest/bin/python
  export PYPLEX_TEST_314_PYTHON=$cache/python-3.14/bin/python
  export PYPLEX_TEST_FREE_THREADED_PYTHON=$cache/python-3.14t/bin/python
  export PYPLEX_TEST_UV_PYTHON=$cache/python-uv/bin/python
  export PYPLEX_TEST_SYSTEM_PYTHON=/usr/bin/python3
  # shellcheck disable=SC2034
  matrix_pythons=("$PYPLEX_TEST_314_PYTHON" "$PYPLEX_TEST_FREE_THREADED_PYTHON"
    "$PYPLEX_TEST_UV_PYTHON" "$PYPLEX_TEST_SYSTEM_PYTHON")
}
