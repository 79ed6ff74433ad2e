# Reads and checks model files. It needs no interpreter, and runs none of a model's code.
add_library(
  pyplex_archive STATIC
  archive.cpp
  files.cpp
  folder.cpp
  formats.cpp
  huge_page_supply.cpp
  layout.cpp
  memory_budget.cpp
  model_folder.cpp
  shared_files.cpp
  zip_container.cpp
  zip_reader.cpp
  zstd_stream.cpp)
pyplex_target(pyplex_archive)
target_include_directories(pyplex_archive PUBLIC "${PROJECT_SOURCE_DIR}/runtime/include")
target_link_libraries(pyplex_archive PRIVATE pyplex_deps::zip pyplex_deps::zlib pyplex_deps::zstd
                                             pyplex_base Threads::Threads)
