# Builds the libraries that the loader's tests load. They are built by plain commands, and not as
# CMake targets, because the same sources go through several compilers and linkers.

set(fixture_sources "${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
set(fixture_root "${CMAKE_CURRENT_BINARY_DIR}/fixtures")
set(fixture_files "")
set(variants "")

if(PYPLEX_ARCH STREQUAL "aarch64")
  set(dialect_traditional -mtls-dialect=trad)
  set(dialect_descriptor -mtls-dialect=desc)
  set(dialect_default descriptor)
else()
  set(dialect_traditional -mtls-dialect=gnu)
  set(dialect_descriptor -mtls-dialect=gnu2)
  set(dialect_default traditional)
endif()

# Sanitizer flags and the like stay out, but a cross compiler's target and sysroot come along.
separate_arguments(own_compiler UNIX_COMMAND "${CMAKE_C_COMPILER_ARG1} ${CMAKE_C_FLAGS}")
list(FILTER own_compiler EXCLUDE REGEX "^-(f.*sanitize|flto|-coverage|W[^l])")
list(PREPEND own_compiler "${CMAKE_C_COMPILER}")
if(CMAKE_SYSROOT)
  list(APPEND own_compiler "--sysroot=${CMAKE_SYSROOT}")
endif()
if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILER_ID MATCHES Clang)
  list(APPEND own_compiler "--target=${CMAKE_C_COMPILER_TARGET}")
endif()
# The Clang variants go without these: with BTI, Clang 14 breaks its own exception handlers.
list(APPEND own_compiler ${PYPLEX_ARCHITECTURE_FLAGS})
set(fixture_flags -shared -fPIC -O2 -fsemantic-interposition -D_GNU_SOURCE -Wl,--no-as-needed)

# fixture(FOLDER/NAME SOURCES file... [NEEDS FOLDER/NAME...] [FLAGS flag...] [NO_RUNPATH]) builds
# FOLDER/libNAME.so with the command in the variable `compiler`.
function(fixture id)
  cmake_parse_arguments(arg "NO_RUNPATH" "" "SOURCES;NEEDS;FLAGS" ${ARGN})
  get_filename_component(name "${id}" NAME)
  list(PREPEND arg_NEEDS "${id}")
  list(TRANSFORM arg_NEEDS REPLACE "(.+)/([^/]+)" "${fixture_root}/\\1/lib\\2.so")
  list(POP_FRONT arg_NEEDS output)
  list(TRANSFORM arg_SOURCES PREPEND "${fixture_sources}/")
  get_filename_component(folder "${output}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  if(NOT arg_NO_RUNPATH)
    list(APPEND arg_FLAGS "-Wl,--enable-new-dtags,-rpath,$ORIGIN:\${ORIGIN}/../common")
  endif()
  if(arg_SOURCES MATCHES "\\.cpp")
    list(APPEND arg_FLAGS -std=c++17 -lstdc++)
  endif()
  add_custom_command(
    OUTPUT "${output}"
    COMMAND ${compiler} ${fixture_flags} "-DNAME=\"${name}\"" -o "${output}"
            -Wl,-soname,lib${name}.so ${arg_SOURCES} ${arg_NEEDS} ${arg_FLAGS} -pthread -ldl
    DEPENDS ${arg_SOURCES} ${arg_NEEDS} "${fixture_sources}/check.h"
    COMMENT "Building the fixture ${id}"
    VERBATIM)
  set(fixture_files ${fixture_files} "${output}" PARENT_SCOPE)
endfunction()

# Whether this command builds a library, with no warning about an option that it ignores.
function(toolchain_works result)
  string(MD5 key "${ARGN}")
  if(NOT DEFINED PYPLEX_TOOLCHAIN_${key})
    file(MAKE_DIRECTORY "${fixture_root}")
    execute_process(
      COMMAND ${ARGN} ${fixture_flags} -o "${fixture_root}/probe.so" "${fixture_sources}/shared.c"
      RESULT_VARIABLE status ERROR_VARIABLE complaints OUTPUT_QUIET)
    string(COMPARE EQUAL "${status}${complaints}" "0" works)
    set(PYPLEX_TOOLCHAIN_${key} ${works} CACHE INTERNAL "${ARGN}")
  endif()
  set(${result} ${PYPLEX_TOOLCHAIN_${key}} PARENT_SCOPE)
endfunction()

# variant(NAME CONSUMER_DIALECT PROVIDER_DIALECT COMMAND...) builds the matrix's libraries one way,
# if this machine can. The tests read what to expect of a variant from the words in its name.
function(variant name consumer provider)
  set(compiler ${ARGN})
  foreach(side consumer provider)
    if(NOT ${side} STREQUAL dialect_default)
      set(${side}_flags ${dialect_${${side}}})
    endif()
  endforeach()
  toolchain_works(works ${compiler} ${consumer_flags} ${provider_flags})
  if(NOT works)
    message(STATUS "Loader fixtures: this machine cannot build the variant ${name}")
    return()
  endif()
  set(name ${name}_${consumer})
  fixture(${name}/provider SOURCES provider.c
          FLAGS ${provider_flags} "-Wl,--version-script=${fixture_sources}/provider.map")
  fixture(${name}/consumer SOURCES consumer.c foreign_tls.c NEEDS ${name}/provider common/shared
          FLAGS ${consumer_flags})
  fixture(${name}/static_tls SOURCES static_tls.c NEEDS common/shared)
  fixture(${name}/exceptions SOURCES exceptions.cpp FLAGS ${consumer_flags})
  set(fixture_files ${fixture_files} PARENT_SCOPE)
  set(variants ${variants} ${name} PARENT_SCOPE)
endfunction()

set(compiler ${own_compiler})
fixture(common/shared SOURCES shared.c)
fixture(common/bottom SOURCES node.c)
fixture(common/left SOURCES node.c NEEDS common/bottom)
fixture(common/right SOURCES node.c NEEDS common/bottom)
fixture(common/top SOURCES node.c NEEDS common/left common/right)
fixture(common/symbolic SOURCES node.c FLAGS -Wl,-Bsymbolic)
fixture(common/sub/inner SOURCES node.c)
fixture(common/sub/middle SOURCES node.c NEEDS common/sub/inner NO_RUNPATH)
fixture(common/with_rpath SOURCES node.c NEEDS common/sub/middle NO_RUNPATH
        FLAGS "-Wl,--disable-new-dtags,-rpath,$ORIGIN/sub")
fixture(common/with_runpath SOURCES node.c NEEDS common/sub/middle NO_RUNPATH
        FLAGS "-Wl,--enable-new-dtags,-rpath,$ORIGIN/sub")
fixture(common/late SOURCES late.c)
fixture(common/lazy SOURCES lazy.c FLAGS -fplt -Wl,-z,lazy)
fixture(common/unique_a SOURCES unique.cpp)
fixture(common/unique_b SOURCES unique.cpp)
fixture(common/unresolved SOURCES lazy.c NEEDS common/left common/unique_a)
fixture(common/dl_family SOURCES dl_family.c)
fixture(common/services SOURCES services.c)
fixture(common/workload SOURCES workload.c)
fixture(common/giver SOURCES workload.c FLAGS -DGIVES_BLOCKS_AWAY)
fixture(common/workload_user SOURCES node.c NEEDS common/workload)
fixture(common/large_static_tls SOURCES large_static_tls.c)
fixture(common/mixed_tls SOURCES mixed_tls.c)
fixture(common/text_relocation SOURCES text_relocation.c FLAGS -Wl,-z,notext,-z,relro)
fixture(common/architecture SOURCES registers.c ${PYPLEX_ARCH}.c ${PYPLEX_ARCH}.S)
if(PYPLEX_ARCH STREQUAL "aarch64")
  fixture(common/caller SOURCES aarch64_caller.S FLAGS -Wl,-z,lazy)
endif()

set(default ${dialect_default})
variant(plain traditional traditional ${own_compiler})
variant(plain descriptor descriptor ${own_compiler})
variant(mixed traditional descriptor ${own_compiler})
variant(noplt ${default} ${default} ${own_compiler} -fno-plt -Wl,-z,now)
# glibc can load these from 2.36, which is also when it gained this function.
include(CheckSymbolExists)
check_symbol_exists(arc4random stdlib.h PYPLEX_GLIBC_2_36)
if(PYPLEX_GLIBC_2_36)
  variant(relr ${default} ${default} ${own_compiler} -Wl,-z,pack-relative-relocs)
endif()
variant(sysv ${default} ${default} ${own_compiler} -Wl,--hash-style=sysv)
# gold misplaces descriptors in a library that also has an IFUNC.
variant(gold traditional traditional ${own_compiler} -fuse-ld=gold)
foreach(linker lld mold)
  variant(${linker} descriptor traditional ${own_compiler} -fuse-ld=${linker})
endforeach()

find_program(PYPLEX_FIXTURE_CLANG NAMES clang)
if(PYPLEX_FIXTURE_CLANG)
  set(clang "${PYPLEX_FIXTURE_CLANG}" --target=${PYPLEX_ARCH}-linux-gnu)
  if(CMAKE_SYSROOT)
    list(APPEND clang "--sysroot=${CMAKE_SYSROOT}")
  endif()
  variant(clang ${default} ${default} ${clang})
  variant(clang_lld ${default} ${default} ${clang} -fuse-ld=lld)
endif()

add_executable(pyplex_exit_code fixtures/exit_code.c)
set_target_properties(pyplex_exit_code PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${fixture_root}/common")

add_custom_target(pyplex_loader_fixtures DEPENDS ${fixture_files})
add_dependencies(pyplex_loader_fixtures pyplex_exit_code)
