#pragma once

#include <filesystem>

namespace pyplex::base {

/// The absolute path with no links in it, as realpath gives, except that /proc/PID/root stays.
///
/// That link leads to another process's root folder, but reads as "/". If the process has mounts of
/// its own, what it reads as is the wrong place. KServe hands over a model from an OCI image in
/// this way. From the first part that does not exist, the path stays as it is.
std::filesystem::path realPath(const std::filesystem::path& path);

}  // namespace pyplex::base
