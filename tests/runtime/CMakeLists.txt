# Internal parts are hidden in the library, so their sources are compiled in again.
pyplex_add_test(
  runtime_unit_test LABELS runtime
  SOURCES outputs_test.cpp pool_test.cpp rows_test.cpp value_test.cpp
          "${PROJECT_SOURCE_DIR}/runtime/batching/rows.cpp"
          "${PROJECT_SOURCE_DIR}/runtime/scheduler/pool.cpp"
          "${PROJECT_SOURCE_DIR}/runtime/scheduler/wait_queue.cpp"
  LIBRARIES pyplex_base pyplex_deps::dlpack)

# These never import torch, so each case can afford managers of its own.
pyplex_add_test(
  runtime_python_test LABELS runtime
  SOURCES batcher_test.cpp cancellation_test.cpp deadline_test.cpp host_function_test.cpp
          lifetime_test.cpp queue_test.cpp replicated_test.cpp session_test.cpp sessions_test.cpp
          start_test.cpp stuck_test.cpp warm_up_test.cpp)

pyplex_add_test(runtime_torch_test LABELS runtime LIBRARIES ${CMAKE_DL_LIBS}
                SOURCES load_test.cpp models_apart_test.cpp tensor_test.cpp thread_modes_test.cpp
                        torch_threads_test.cpp)
