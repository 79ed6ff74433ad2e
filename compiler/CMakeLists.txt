# The kernels and the support library are compiled by `pyplex optimize`, so here they are only text.

file(GLOB python_files CONFIGURE_DEPENDS python/_pyplex_compiler/*.py)
file(GLOB native_files CONFIGURE_DEPENDS kernels/* support/*)
add_library(pyplex_compiler_sources STATIC sources.cpp)
pyplex_target(pyplex_compiler_sources)
pyplex_embed_files(pyplex_compiler_sources compiler_python "${CMAKE_CURRENT_SOURCE_DIR}/python"
                   ${python_files})
pyplex_embed_files(pyplex_compiler_sources compiler_native "${PROJECT_SOURCE_DIR}" ${native_files}
                   "${PROJECT_SOURCE_DIR}/interpreter/region_abi.h")
