// Reading the kernel's figures from /proc and /sys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pyplex::base {

/// The start of a file in /proc or /sys, after a newline. Just the newline if it cannot be read.
std::string readKernelFile(const std::string& path);

/// The number on the line that starts with `key`, in what readKernelFile returned.
std::optional<std::uint64_t> numberAfter(const std::string& text, const std::string& key = "");

}  // namespace pyplex::base
