# With CMAKE_UNITY_BUILD, each target is compiled as one file. scripts/sanitize and scripts/aarch64
# set it, since it takes less than half the time.

# Keeps files out of that, since another file of their target has the same private name.
function(pyplex_compile_alone target)
  if(TARGET ${target})
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target}
                                PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()
