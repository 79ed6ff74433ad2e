// Listing a folder. Use this in place of std::filesystem's directory iterators: libstdc++'s end the
// process if an allocation fails.
#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

namespace pyplex::base {

/// The sorted names in a folder, without "." and "..". Empty if it sets `error`.
std::vector<std::string> namesIn(const std::filesystem::path& folder, std::error_code& error);

}  // namespace pyplex::base
