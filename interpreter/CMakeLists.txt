# One bridge for each Python ABI, as lib/pyplex/bridge-<abi>.so.

include("${PROJECT_SOURCE_DIR}/third_party/Python.cmake")

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/python/*.py")
add_library(pyplex_bridge_sources INTERFACE)
pyplex_embed_files(pyplex_bridge_sources python_sources "${CMAKE_CURRENT_SOURCE_DIR}/python"
                   ${python_sources})

# Only lifecycle.cpp and runtime/python/bridge.cpp include the stamp, so a new one rebuilds little.
set(generated "${CMAKE_CURRENT_BINARY_DIR}/embedded")
set(stamped "${CMAKE_CURRENT_SOURCE_DIR}/bridge_abi.h" "${CMAKE_CURRENT_SOURCE_DIR}/python_stack.h"
            "${generated}/python_sources.inc")
string(REPLACE ";" "|" files "${stamped}")
add_custom_command(
  OUTPUT "${generated}/bridge_stamp.h" DEPENDS ${stamped} Stamp.cmake VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${files}" "-DOUTPUT=${generated}/bridge_stamp.h" -P
          "${CMAKE_CURRENT_SOURCE_DIR}/Stamp.cmake")
target_sources(pyplex_bridge_sources PRIVATE "${generated}/bridge_stamp.h")

add_custom_target(pyplex_bridges)
foreach(python IN LISTS pyplex_pythons)
  pyplex_inspect_python("${python}" abi include_dirs)
  set(bridge pyplex_bridge_${abi})
  if(TARGET ${bridge})
    continue()
  endif()
  message(STATUS "pyplex: building the bridge ${abi} for ${python}")

  # It links neither Python nor torch: its namespace supplies Python's symbols.
  add_library(${bridge} MODULE call.cpp interrupt.cpp lifecycle.cpp marshal.cpp model_settings.cpp
                               native_module.cpp python_stack.c region.cpp snapshot.cpp
                               thread_modes.cpp torch_interop.cpp)
  pyplex_target(${bridge})
  target_include_directories(${bridge} SYSTEM PRIVATE ${include_dirs}
                                                      "${PYPLEX_PYBIND11_INCLUDE_DIR}")
  target_link_libraries(${bridge} PRIVATE pyplex_deps::dlpack pyplex_bridge_sources)
  # The C++ runtime is static and hidden, or the system's would enter the namespace before torch
  # asks for a newer one. So pybind11's internals must not be shared with torch's either.
  target_compile_definitions(${bridge} PRIVATE PYBIND11_COMPILER_TYPE="pyplex"
                                               PYBIND11_SIMPLE_GIL_MANAGEMENT)
  target_link_options(${bridge} PRIVATE -static-libstdc++ -static-libgcc
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  set_target_properties(${bridge} PROPERTIES PREFIX "" OUTPUT_NAME "bridge-${abi}"
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/pyplex")
  add_dependencies(pyplex_bridges ${bridge})
  set_property(GLOBAL APPEND PROPERTY PYPLEX_BRIDGES ${bridge})
endforeach()
