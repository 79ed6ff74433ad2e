# The CPU half of a libtorch inside a Python package. Its own TorchConfig.cmake would ask for what
# it was built with, such as a CUDA toolkit of the same version.

find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
find_library(TORCH_C10_LIBRARY c10 REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)

add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE "${TORCH_INCLUDE_DIR}"
                                           "${TORCH_INCLUDE_DIR}/torch/csrc/api/include")
target_link_libraries(torch INTERFACE "${TORCH_CPU_LIBRARY}" "${TORCH_C10_LIBRARY}")
file(STRINGS "${TORCH_INCLUDE_DIR}/ATen/ATen.h" needs_20 REGEX "C\\+\\+20")
if(needs_20)
  target_compile_features(torch INTERFACE cxx_std_20)
endif()
set(Torch_FOUND TRUE)
