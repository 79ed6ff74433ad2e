#pragma once

namespace pyplex::detail {

/// Throws StartError if glibc is running a library's constructors or destructors on this thread.
/// It holds a lock meanwhile, which the thread that starts an interpreter would wait for.
void requireOutsideDlopen();

}  // namespace pyplex::detail
