#pragma once

#include <string>

namespace pyplex::detail {

/// Runs a script that stands in for Python, such as a pyenv shim, and returns the sys.executable
/// behind it. Only the script knows which that is. Throws StartError.
std::string askWrapperForPython(const std::string& wrapper);

}  // namespace pyplex::detail
