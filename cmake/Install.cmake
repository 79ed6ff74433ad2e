# The installed tree, its CMake package and its pkg-config files. Every path in them is relative,
# so the tree can be moved. See docs/reference/installing.md.

include(CheckCXXSourceCompiles)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(templates "${CMAKE_CURRENT_LIST_DIR}/package")
set(generated "${PROJECT_BINARY_DIR}/package")
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/pyplex")

# The API passes std::string, so a host must use the same one of libstdc++'s two ABIs.
unset(PYPLEX_HAS_OLD_ABI CACHE)
set(CMAKE_REQUIRED_QUIET ON)
check_cxx_source_compiles(
  "#include <cstddef>\nint main() { static_assert(_GLIBCXX_USE_CXX11_ABI == 0); }"
  PYPLEX_HAS_OLD_ABI)
unset(CMAKE_REQUIRED_QUIET)
set(cxx11_abi 1)
set(abi_flag "")
if(PYPLEX_HAS_OLD_ABI)
  set(cxx11_abi 0)
  set(abi_flag -D_GLIBCXX_USE_CXX11_ABI=0)
endif()

# Makes a target that is installed into `folder` find our libraries, wherever the tree is, and the
# dependencies that it was linked with outside the system's folders.
function(pyplex_set_install_rpath target folder)
  file(RELATIVE_PATH to_libraries "${folder}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  string(REGEX REPLACE "/$" "" rpath "$ORIGIN/${to_libraries}")
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "${rpath}")
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

function(pyplex_install_library target headers)
  pyplex_set_install_rpath(${target} "${CMAKE_INSTALL_FULL_LIBDIR}")
  target_compile_options(${target} INTERFACE ${abi_flag})
  install(TARGETS ${target} EXPORT pyplex INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/${headers}/" TYPE INCLUDE)
endfunction()

# Installs each program that is built into bin/ by this directory or one below it.
function(pyplex_install_programs directory)
  get_directory_property(targets DIRECTORY "${directory}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(folder ${target} RUNTIME_OUTPUT_DIRECTORY)
    get_target_property(excluded ${target} EXCLUDE_FROM_ALL)
    if(type STREQUAL "EXECUTABLE" AND folder STREQUAL CMAKE_RUNTIME_OUTPUT_DIRECTORY
       AND NOT excluded)
      pyplex_set_install_rpath(${target} "${CMAKE_INSTALL_FULL_BINDIR}")
      install(TARGETS ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY "${directory}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    pyplex_install_programs("${child}")
  endforeach()
endfunction()

function(pyplex_install_pkg_config name)
  set(here "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
  file(RELATIVE_PATH to_prefix "${here}" "${CMAKE_INSTALL_PREFIX}")
  string(REGEX REPLACE "/$" "" to_prefix "${to_prefix}")
  file(RELATIVE_PATH libdir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  file(RELATIVE_PATH includedir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file("${templates}/${name}.pc.in" "${generated}/${name}.pc" @ONLY)
  install(FILES "${generated}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

pyplex_install_library(pyplex_loader loader/include)
pyplex_install_pkg_config(pyplex-loader)

if(PYPLEX_BUILD_RUNTIME)
  pyplex_install_library(pyplex runtime/include)
  pyplex_install_pkg_config(pyplex)
  get_property(bridges GLOBAL PROPERTY PYPLEX_BRIDGES)
  install(TARGETS ${bridges} LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/pyplex")
  pyplex_set_install_rpath(pyplex_crash_helper "${CMAKE_INSTALL_FULL_LIBDIR}/pyplex")
  install(TARGETS pyplex_crash_helper RUNTIME DESTINATION "${CMAKE_INSTALL_LIBDIR}/pyplex")
  install(TARGETS pyplex_torch EXPORT pyplex)

  # These headers bear other projects' names, so only a host that asks for them sees them.
  set(compat_folder "${CMAKE_INSTALL_INCLUDEDIR}/pyplex/compat")
  install(TARGETS pyplex_multipy EXPORT pyplex INCLUDES DESTINATION "${compat_folder}")
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/compat/include/" DESTINATION "${compat_folder}")
  pyplex_install_pkg_config(pyplex-multipy)

  pyplex_install_programs("${PROJECT_SOURCE_DIR}")
endif()

configure_package_config_file(
  "${templates}/pyplexConfig.cmake.in" "${generated}/pyplexConfig.cmake"
  INSTALL_DESTINATION "${package_folder}" NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file("${generated}/pyplexConfigVersion.cmake"
                                 COMPATIBILITY SameMinorVersion)
install(FILES "${generated}/pyplexConfig.cmake" "${generated}/pyplexConfigVersion.cmake"
        DESTINATION "${package_folder}")
install(EXPORT pyplex NAMESPACE pyplex:: FILE pyplexTargets.cmake DESTINATION "${package_folder}")

if(pyplex_top_level)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/docs" TYPE DOC)
  if(NOT SKBUILD)
    include("${CMAKE_CURRENT_LIST_DIR}/Packages.cmake")
  endif()
endif()
