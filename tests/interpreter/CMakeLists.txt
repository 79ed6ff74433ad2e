pyplex_add_test(gradient_mode_test LABELS runtime SOURCES gradient_mode_test.cpp)

if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME bridge_sources COMMAND "${PYPLEX_DEFAULT_PYTHON}" -B -m pytest -q
                                       "${CMAKE_CURRENT_SOURCE_DIR}/test_sources.py")
endif()
