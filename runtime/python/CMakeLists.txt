target_sources(pyplex PRIVATE bridge.cpp elf_file.cpp python_install.cpp python_wrapper.cpp)
