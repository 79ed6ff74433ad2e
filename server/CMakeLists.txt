# The inference server behind `pyplex serve`. It uses the public API alone.
include("${PROJECT_SOURCE_DIR}/third_party/Server.cmake")

# From bytes to tensors and back. It opens no socket and starts no Python.
add_library(
  pyplex_protocol STATIC
  http/body_budget.cpp
  http/compression.cpp
  http/message.cpp
  http/parser.cpp
  json/faults.cpp
  json/reader.cpp
  json/writer.cpp
  protocol/named_tensor.cpp
  protocol/request.cpp
  protocol/response.cpp
  protocol/route.cpp
  protocol/tensor_data.cpp
  support/buffer.cpp
  support/text.cpp)
pyplex_target(pyplex_protocol)
target_link_libraries(
  pyplex_protocol
  PUBLIC pyplex::pyplex
  PRIVATE pyplex_deps::boost pyplex_deps::fmt pyplex_deps::json pyplex_deps::simdjson
          pyplex_deps::zlib pyplex_deps::zstd)

add_library(
  pyplex_server STATIC
  api.cpp
  documents.cpp
  failure.cpp
  http/listener.cpp
  inference.cpp
  metrics.cpp
  models/batch.cpp
  models/batcher.cpp
  models/binding.cpp
  models/config.cpp
  models/environment.cpp
  models/layout.cpp
  models/model.cpp
  models/outputs.cpp
  models/registry.cpp
  server.cpp
  support/log.cpp
  support/signals.cpp
  support/workers.cpp)
pyplex_target(pyplex_server)
target_link_libraries(pyplex_server PUBLIC pyplex_protocol
                                    PRIVATE pyplex_deps::boost pyplex_deps::prometheus)
pyplex_embed_files(pyplex_server serving_module "${CMAKE_CURRENT_SOURCE_DIR}/models"
                   "${CMAKE_CURRENT_SOURCE_DIR}/models/_pyplex_serving.py")

# These are off an ordinary request's path, so a quicker build counts for more.
set_source_files_properties(documents.cpp json/faults.cpp models/config.cpp models/layout.cpp
                            server.cpp PROPERTIES COMPILE_OPTIONS -O1)
