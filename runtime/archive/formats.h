// Tells from a file's first bytes what it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace pyplex::archive {

/// How much of a file these functions need, unless it is shorter.
inline constexpr std::size_t kHeadSize = 512;

/// The end of a message about a file that holds no model that we can run.
inline constexpr const char* kSeeDocs = ". See docs/reference/model-files.md";
/// What to say about the output of torch.save, in its zip form or the older one.
inline constexpr const char* kTorchSave =
    "is a state_dict or another checkpoint from torch.save, not a torch.package: it holds weights "
    "but no code";

bool isZstd(std::string_view head);
/// Whether it starts as a pickle of protocol 2 or later does.
bool isPickle(std::string_view head);

/// Throws a FormatError that says what the file is, unless it starts as a zip file does.
void requireZip(std::string_view head);

}  // namespace pyplex::archive
