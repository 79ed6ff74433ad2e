# Builds <name>/main.cpp into build/examples/<name>.
function(pyplex_example name)
  add_executable(example_${name} ${name}/main.cpp)
  pyplex_target(example_${name})
  target_link_libraries(example_${name} PRIVATE pyplex::pyplex Threads::Threads)
  set_target_properties(
    example_${name} PROPERTIES CXX_STANDARD 17 OUTPUT_NAME ${name}
                               RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
endfunction()

pyplex_example(resnet)
pyplex_example(sentiment)
pyplex_example(two_versions)
foreach(name IN ITEMS hello package replicated service serving threads values)
  pyplex_example(${name})
endforeach()
# With Ninja, examples/package is the name of CPack's target for this folder.
set_target_properties(example_package PROPERTIES OUTPUT_NAME call_package)

pyplex_example(loader)
set_property(TARGET example_loader PROPERTY LINK_LIBRARIES pyplex::loader)
add_library(example_counter MODULE loader/counter.c)
pyplex_target(example_counter)
set_target_properties(example_counter PROPERTIES OUTPUT_NAME counter
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
