# Applies PYPLEX_SANITIZE to all that the project compiles, the bridges included.

if(PYPLEX_SANITIZE)
  # Without no-recover, UBSan prints a report and lets the test pass.
  set(flags -fsanitize=${PYPLEX_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # The check of vtable pointers opens a pipe, so it fails in the tests that use up descriptors.
  list(APPEND flags -fno-sanitize=vptr)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
  add_link_options(-fsanitize=${PYPLEX_SANITIZE})
  # ASan misses an index that leaves a span or a string_view but stays within the allocation.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()
