# The inference server behind `pyplex serve`. Of the runtime, it uses the public API alone.
#
# Its folders are layers, and each includes only those before it: json, telemetry, inference, pools,
# repository, http, service, openai, kserve, grpc. errors.h, options.h and seconds.h are below them
# all, and server.cpp is above.
include("${PROJECT_SOURCE_DIR}/third_party/Server.cmake")

# All that parses what a user sends, which the fuzzers compile too. It opens no socket and starts no
# Python.
add_library(
  pyplex_protocol STATIC
  errors.cpp
  http/body_budget.cpp
  http/buffer.cpp
  http/compression.cpp
  http/message.cpp
  http/parser.cpp
  http/status.cpp
  inference/arguments.cpp
  inference/binding.cpp
  inference/classification.cpp
  inference/inputs.cpp
  inference/named_tensor.cpp
  inference/request.cpp
  inference/tensor_data.cpp
  inference/values.cpp
  json/base64.cpp
  json/faults.cpp
  json/reader.cpp
  json/writer.cpp
  kserve/request.cpp
  kserve/response.cpp
  kserve/route.cpp
  openai/messages.cpp
  repository/config.cpp
  repository/placement.cpp
  telemetry/request_ids.cpp)
pyplex_target(pyplex_protocol)
target_link_libraries(
  pyplex_protocol
  PUBLIC pyplex::pyplex pyplex_base
  PRIVATE pyplex_deps::boost pyplex_deps::fmt pyplex_deps::json pyplex_deps::simdjson
          pyplex_deps::zlib pyplex_deps::zstd pyplex_deps::crypto)

add_library(
  pyplex_server STATIC
  http/forked_children.cpp
  http/listener.cpp
  http/listening_socket.cpp
  http/tls.cpp
  inference/outputs.cpp
  inference/own_signature.cpp
  kserve/api.cpp
  kserve/documents.cpp
  kserve/infer.cpp
  openai/endpoints.cpp
  pools/interpreter_pool.cpp
  pools/interpreter_pools.cpp
  repository/files.cpp
  repository/isolation.cpp
  repository/load_schedule.cpp
  repository/model.cpp
  repository/model_manager.cpp
  repository/rollout.cpp
  repository/token_counter.cpp
  repository/triton.cpp
  server.cpp
  service/descriptions.cpp
  service/inference.cpp
  service/service.cpp
  signals.cpp
  start_up.cpp
  telemetry/line_writer.cpp
  telemetry/log.cpp
  telemetry/metrics.cpp)
pyplex_target(pyplex_server)
target_link_libraries(pyplex_server PUBLIC pyplex_protocol
                                    PRIVATE pyplex_deps::boost pyplex_deps::prometheus
                                            pyplex_deps::ssl pyplex_deps::crypto)

if(PYPLEX_BUILD_GRPC)
  target_sources(pyplex_protocol PRIVATE grpc/messages.cpp grpc/rpc.cpp)
  target_link_libraries(pyplex_protocol PRIVATE pyplex_deps::protozero)
  target_sources(pyplex_server PRIVATE grpc/acceptor.cpp grpc/api.cpp grpc/documents.cpp
                                       grpc/infer.cpp grpc/listener.cpp)
  target_link_libraries(pyplex_server PRIVATE pyplex_deps::protozero PkgConfig::PYPLEX_GRPC)
else()
  target_sources(pyplex_server PRIVATE grpc/left_out.cpp)
endif()
