# What both programs are made of.
add_library(pyplex_commands STATIC prompt/prompt.cpp pyplex/command_line.cpp pyplex/python_host.cpp)
pyplex_target(pyplex_commands)
target_link_libraries(pyplex_commands PUBLIC pyplex_tool_support PRIVATE pyplex_deps::cli11)
set(python_modules prompt/_pyplex_console.py prompt/_pyplex_prompt.py pyplex/_pyplex_main.py
                   pyplex/_pyplex_doctor.py pyplex/_pyplex_inspect.py pyplex/_pyplex_streams.py)
list(TRANSFORM python_modules PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
pyplex_embed_files(pyplex_commands python_modules "${CMAKE_CURRENT_SOURCE_DIR}" ${python_modules})

add_executable(
  pyplex_cli
  pyplex/bench.cpp
  pyplex/main.cpp
  pyplex/model_options.cpp
  pyplex/outputs.cpp
  pyplex/python.cpp
  pyplex/run.cpp)
pyplex_target(pyplex_cli)
set_target_properties(pyplex_cli PROPERTIES OUTPUT_NAME pyplex)
target_link_libraries(pyplex_cli PRIVATE pyplex_commands pyplex_deps::json)
if(PYPLEX_BUILD_SERVER)
  target_sources(pyplex_cli PRIVATE pyplex/serve.cpp)
  target_link_libraries(pyplex_cli PRIVATE pyplex_server)
  set_source_files_properties(pyplex/main.cpp PROPERTIES COMPILE_DEFINITIONS PYPLEX_WITH_SERVER)
  set_source_files_properties(pyplex/serve.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()

set(diagnostics
    pyplex/doctor.cpp
    pyplex/doctor/${PYPLEX_ARCH}.cpp
    pyplex/doctor/gpus.cpp
    pyplex/doctor/interpreters.cpp
    pyplex/doctor/machine.cpp
    pyplex/doctor/report.cpp
    pyplex/doctor/text.cpp
    pyplex/inspect.cpp
    pyplex/json.cpp
    pyplex/listing.cpp)
# They only print a report, so optimising them would cost build time for nothing.
set_source_files_properties(${diagnostics} PROPERTIES COMPILE_OPTIONS -O0)
# The doctor counts as the runtime does, with parts that the library hides.
target_sources(pyplex_cli PRIVATE ${diagnostics})
target_link_libraries(pyplex_cli PRIVATE pyplex_base ${CMAKE_DL_LIBS})

add_executable(interactive_embedded_interpreter prompt/main.cpp)
pyplex_target(interactive_embedded_interpreter)
target_link_libraries(interactive_embedded_interpreter PRIVATE pyplex_commands)

# Parsing arguments takes no time, and optimising CLI11 takes a lot.
set_source_files_properties(pyplex/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
