// What the libFuzzer targets share. scripts/fuzz builds and runs them.
#pragma once

#include <cstddef>
#include <string_view>

namespace pyplex::fuzz {

/// Each target defines this. A crash, a leak, a hang or an exception that leaves it is a finding.
void testInput(std::string_view input);

/// Reports a finding unless a promise that the parser makes to its callers holds.
void require(bool holds, const char* promise);
/// Reports a finding unless the whole range may be read.
void requireReadable(const void* data, std::size_t size);

}  // namespace pyplex::fuzz
