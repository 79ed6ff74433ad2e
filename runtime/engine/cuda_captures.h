// Keeps other interpreters from spoiling a CUDA graph while it is being captured.
//
// A capture fails if any thread of the process waits for the whole device, which is also the first
// thing that torch does for another capture. Torch's lock against that is private to each
// interpreter. So those calls of each interpreter's CUDA runtime take one lock for the process: a
// capture has it to itself, and waits for a device share it.
#pragma once

#include <pyplex/loader.h>

namespace pyplex::detail {

/// Call it before the first load.
void guardCaptures(loader::Namespace& space);

/// Gives up the lock, if this thread has begun a capture and not ended it.
void abandonCapture() noexcept;

}  // namespace pyplex::detail
