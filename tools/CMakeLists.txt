add_executable(
  pyplex_cli
  pyplex/bench.cpp
  pyplex/command_line.cpp
  pyplex/main.cpp
  pyplex/model_options.cpp
  pyplex/outputs.cpp
  pyplex/python.cpp
  pyplex/run.cpp)
pyplex_target(pyplex_cli)
set_target_properties(pyplex_cli PROPERTIES OUTPUT_NAME pyplex)
target_link_libraries(pyplex_cli PRIVATE pyplex_tool_support pyplex_deps::cli11 pyplex_deps::json)
set(folder "${CMAKE_CURRENT_SOURCE_DIR}/pyplex")
pyplex_embed_files(pyplex_cli python_modules "${folder}" "${folder}/_pyplex_main.py"
                   "${folder}/_pyplex_streams.py")

# Parsing arguments takes no time, and optimising CLI11 takes a lot.
set_source_files_properties(pyplex/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
