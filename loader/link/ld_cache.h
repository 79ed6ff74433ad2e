// The cache that ldconfig writes, which maps sonames to paths.
#pragma once

#include <string>
#include <unordered_map>

#include "loader/support/mapping.h"

namespace pyplex::loader::detail {

using LdCache = std::unordered_map<std::string, std::string>;

/// For each soname, the best entry with the given architecture flags: one in a folder that `tuned`
/// names, or else one that suits every CPU. A damaged cache is no error, as for ld.so: the result
/// holds the entries that make sense.
LdCache parseLdCache(Bytes file, std::uint32_t flags, std::span<const char* const> tuned = {});

/// The folders under glibc-hwcaps/ that ld.so searches on this machine, the best first.
std::span<const char* const> tunedFolders();

/// The path that /etc/ld.so.cache has for a soname, or empty. Follows changes to the file.
std::string findInSystemCache(const std::string& soname);

}  // namespace pyplex::loader::detail
