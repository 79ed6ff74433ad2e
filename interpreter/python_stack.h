// Reads the calling thread's Python frames, for a crash report.
#pragma once

#ifdef __cplusplus
extern "C" {
#else
#include <stdbool.h>
#endif

/// Gets one frame, in UTF-8. Returns whether to go on.
typedef bool (*PyplexFrameVisitor)(void* context, const char* file, int line, const char* function);

/// From the innermost frame. It needs no GIL and allocates nothing, so a signal handler may call
/// it.
void pyplexWalkPythonStack(PyplexFrameVisitor visit, void* context);

#ifdef __cplusplus
}
#endif
