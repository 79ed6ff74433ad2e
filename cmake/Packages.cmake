# What `cpack` makes: a tarball and a Debian package of the installed tree.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME "pyplex-${PROJECT_VERSION}-linux-${PYPLEX_ARCH}")
set(CPACK_PACKAGE_VENDOR "The pyplex project")
set(CPACK_PACKAGE_CONTACT "${CPACK_PACKAGE_VENDOR}")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "/build(-[^/]*)?/" "/__pycache__/")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The libraries, headers and commands. Python and PyTorch come from an
environment that is chosen at run time.")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
if(PYPLEX_ARCH STREQUAL "aarch64")
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
else()
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE amd64)
endif()

# dpkg-shlibdeps works out the dependencies, and knows only this machine's packages.
find_program(PYPLEX_DPKG_SHLIBDEPS dpkg-shlibdeps)
if(PYPLEX_DPKG_SHLIBDEPS AND NOT CMAKE_CROSSCOMPILING)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  list(APPEND CPACK_GENERATOR DEB)
endif()

include(CPack)
