// Reading the kernel's figures from /proc and /sys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pyplex::detail {

/// The start of a file in /proc or /sys, after a newline. Just the newline if it cannot be read.
std::string readKernelFile(const std::string& path);

/// The number on the line that starts with `key`, in what readKernelFile returned.
std::optional<std::uint64_t> numberAfter(const std::string& text, const std::string& key = "");

/// The folders of this process's cgroup and of those above it, for a controller such as "pids".
std::vector<std::string> cgroupFolders(const std::string& controller);

/// The bytes that the process can still take, within the machine's memory and swap and its cgroup.
std::uint64_t availableMemory();

}  // namespace pyplex::detail
