# libpyplex: the public API.

add_subdirectory(archive)

# Each folder adds its sources. A folder includes only those before it.
add_library(pyplex SHARED)
foreach(folder values python engine scheduler replicas batching manager api diagnostics)
  add_subdirectory(${folder})
endforeach()
add_library(pyplex::pyplex ALIAS pyplex)
pyplex_target(pyplex)
add_dependencies(pyplex pyplex_bridges)
target_compile_features(pyplex PUBLIC cxx_std_17)
target_include_directories(pyplex PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(pyplex PUBLIC Threads::Threads
                             PRIVATE pyplex::loader pyplex_archive pyplex_base pyplex_deps::dlpack
                                     pyplex_deps::elf ${CMAKE_DL_LIBS})
set_source_files_properties(api/manager.cpp PROPERTIES COMPILE_DEFINITIONS
                            "PYPLEX_VERSION=\"${PROJECT_VERSION}\"")
set_source_files_properties(manager/settings.cpp PROPERTIES COMPILE_DEFINITIONS
                            "PYPLEX_DEFAULT_PYTHON=\"${PYPLEX_DEFAULT_PYTHON}\"")
# Interpreters and thread destructors call back into it for as long as the process lives.
target_link_options(pyplex PRIVATE "LINKER:-z,nodelete" "LINKER:-Bsymbolic-functions")
# So its own calls of its public functions are never redirected, and may be inlined.
target_compile_options(pyplex PRIVATE -fno-semantic-interposition)
set_target_properties(pyplex PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# <pyplex/torch.h> is compiled with the host, against the host's libtorch. If the host has found
# Torch, this passes it on, with the C++ standard that its package names but does not ask for.
add_library(pyplex_torch INTERFACE)
add_library(pyplex::torch ALIAS pyplex_torch)
set(standard "$<TARGET_PROPERTY:torch,CXX_STANDARD>")
target_link_libraries(pyplex_torch INTERFACE pyplex "$<TARGET_NAME_IF_EXISTS:torch>")
target_compile_features(pyplex_torch INTERFACE
                        "$<$<TARGET_EXISTS:torch>:$<$<BOOL:${standard}>:cxx_std_${standard}>>")
set_target_properties(pyplex_torch PROPERTIES EXPORT_NAME torch)
