target_sources(pyplex PRIVATE elf_file.cpp python_install.cpp python_wrapper.cpp)
