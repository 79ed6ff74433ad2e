# The kernels are tested with each instruction set that this machine has.

find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  add_test(NAME compiler COMMAND sh -c "echo 'the C++ compiler has no OpenMP'; exit 77")
  set_tests_properties(compiler PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()
include(CheckCXXSourceRuns)

add_library(kernels_test_cases OBJECT kernels_test.cpp)
pyplex_target(kernels_test_cases)
target_link_libraries(kernels_test_cases PUBLIC GTest::gtest_main OpenMP::OpenMP_CXX)

file(GLOB kernel_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/compiler/kernels/*.cpp")
function(pyplex_kernels_test name)
  add_executable(kernels_${name}_test ${kernel_sources})
  pyplex_target(kernels_${name}_test)
  target_compile_options(kernels_${name}_test PRIVATE -O2 -ffp-contract=fast ${ARGN})
  target_link_libraries(kernels_${name}_test PRIVATE kernels_test_cases)
  add_test(NAME compiler.kernels_${name} COMMAND kernels_${name}_test)
endfunction()

pyplex_kernels_test(baseline)
if(PYPLEX_ARCH STREQUAL "x86_64")
  foreach(name IN ITEMS avx2 avx512f)
    check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"${name}\"); }"
                          PYPLEX_CPU_HAS_${name})
    if(PYPLEX_CPU_HAS_${name})
      pyplex_kernels_test(${name} -m${name} -mfma)
    endif()
  endforeach()
endif()

if(NOT PYPLEX_BUILD_TOOLS OR CMAKE_CROSSCOMPILING)
  return()
endif()

# The tests of regions need the bridge's own modules, so pytest runs inside an interpreter. They run
# together, since they share the compiled kernels.
function(pyplex_regions_test name python labels)
  add_test(NAME compiler.${name} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
           COMMAND pyplex_cli python --python "${python}" --compute-threads 2 -m pytest -q ${ARGN})
  set_tests_properties(
    compiler.${name} PROPERTIES LABELS "${labels}" TIMEOUT 1800
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/compiler/python;PYTHONDONTWRITEBYTECODE=1")
endfunction()

set(files test_guards.py test_models.py test_refusals.py)
pyplex_regions_test(regions "${PYPLEX_DEFAULT_PYTHON}" "" ${files} -k "not gpu")
pyplex_regions_test(gpu "${PYPLEX_DEFAULT_PYTHON}" gpu test_models.py -k gpu)

function(pyplex_command_test name labels selection)
  add_test(NAME compiler.${name} COMMAND "${PYPLEX_DEFAULT_PYTHON}" -m pytest -q -k "${selection}"
                                         "${CMAKE_CURRENT_SOURCE_DIR}/test_command.py")
  set_tests_properties(compiler.${name} PROPERTIES LABELS "${labels}" TIMEOUT 1800
                       ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}")
endfunction()

pyplex_command_test(command full "not test_slow")
pyplex_command_test(command_slow full test_slow)

if(DEFINED ENV{PYPLEX_TEST_LIBRARIES_PYTHON})
  pyplex_regions_test(regions_pypi "$ENV{PYPLEX_TEST_LIBRARIES_PYTHON}" full ${files} -k "not gpu")
endif()

# This is never built here. It gives clang-tidy a compile command for the support library.
execute_process(
  COMMAND "${PYPLEX_DEFAULT_PYTHON}" -I -c
          "import sysconfig as s; print(s.get_path('purelib') + '/torch', s.get_path('data'), sep=';')"
  OUTPUT_VARIABLE torch_folders OUTPUT_STRIP_TRAILING_WHITESPACE)
list(TRANSFORM torch_folders APPEND /include)
add_library(region_support OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/compiler/support/support.cpp")
pyplex_target(region_support)
target_include_directories(region_support SYSTEM PRIVATE ${torch_folders}
                                                         "${PROJECT_SOURCE_DIR}/interpreter")
target_compile_definitions(region_support PRIVATE PYPLEX_DEFAULT_DTYPE=Float)
