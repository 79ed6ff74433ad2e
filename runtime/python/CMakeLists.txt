target_sources(pyplex PRIVATE bridge.cpp elf_file.cpp python_install.cpp python_wrapper.cpp)
set_source_files_properties(
  bridge.cpp TARGET_DIRECTORY pyplex PROPERTIES INCLUDE_DIRECTORIES
  "$<TARGET_PROPERTY:pyplex_bridge_sources,INTERFACE_INCLUDE_DIRECTORIES>")
