# The programs pyplex and interactive_embedded_interpreter. support/ has a CMakeLists.txt of its own.

add_library(
  pyplex_cli_common STATIC
  cli/command.cpp
  cli/input_files.cpp
  cli/json.cpp
  cli/listing.cpp
  cli/model_options.cpp
  cli/options.cpp
  cli/placement_options.cpp
  cli/output_files.cpp
  python_host/prompt.cpp
  python_host/python_host.cpp)
target_link_libraries(pyplex_cli_common PUBLIC pyplex_tool_support pyplex_base pyplex_deps::cli11
                                        PRIVATE pyplex_deps::json)
set(python_modules
    commands/_pyplex_inspect.py
    commands/bench/_pyplex_gil.py
    commands/doctor/_pyplex_doctor.py
    python_host/_pyplex_console.py
    python_host/_pyplex_main.py
    python_host/_pyplex_prompt.py
    python_host/_pyplex_streams.py)
list(TRANSFORM python_modules PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
pyplex_embed_files(pyplex_cli_common python_modules "${CMAKE_CURRENT_SOURCE_DIR}" ${python_modules})

add_executable(
  pyplex_cli
  commands/bench.cpp
  commands/bench/measurement.cpp
  commands/bench/tuning.cpp
  commands/doctor.cpp
  commands/doctor/${PYPLEX_ARCH}.cpp
  commands/doctor/gpus.cpp
  commands/doctor/interpreters.cpp
  commands/doctor/machine.cpp
  commands/doctor/report.cpp
  commands/doctor/text.cpp
  commands/inspect.cpp
  commands/optimize.cpp
  commands/python.cpp
  commands/run.cpp
  main.cpp)
set_target_properties(pyplex_cli PROPERTIES OUTPUT_NAME pyplex)
target_link_libraries(pyplex_cli PRIVATE pyplex_cli_common pyplex_compiler_sources ${CMAKE_DL_LIBS})
if(PYPLEX_BUILD_SERVER)
  target_sources(pyplex_cli PRIVATE commands/serve.cpp)
  target_link_libraries(pyplex_cli PRIVATE pyplex_server)
  set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS PYPLEX_WITH_SERVER)
endif()

add_executable(interactive_embedded_interpreter interactive_embedded_interpreter.cpp)
target_link_libraries(interactive_embedded_interpreter PRIVATE pyplex_cli_common)

# This code only parses arguments and prints, and optimising CLI11 in full would take long. Not -O0:
# the linker keeps the first copy of each template, so the server would run these files' std::string.
foreach(target IN ITEMS pyplex_cli_common pyplex_cli interactive_embedded_interpreter)
  pyplex_target(${target})
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
endforeach()
