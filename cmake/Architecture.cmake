# Sets PYPLEX_ARCHITECTURE_FLAGS, the compiler flags that all our code needs on the target's CPU.

set(PYPLEX_ARCHITECTURE_FLAGS "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # Both leave the code able to run on any Armv8.0 CPU. Landing pads (BTI) and signed return
  # addresses (PAC) are hints that older CPUs skip. One object file without them turns BTI off for
  # the whole binary that it is linked into. Outline atomics choose at run time between LSE
  # instructions and exclusive loads and stores, which scale badly on many cores.
  set(PYPLEX_ARCHITECTURE_FLAGS -mbranch-protection=standard -moutline-atomics)
endif()
