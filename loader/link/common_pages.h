// Data that a library builds as it starts, and that comes out the same in every namespace.
//
// NVIDIA's cuBLASLt, which PyPI's torch loads with or without a GPU, unpacks 87 MiB of tables into
// its static variables. So the first namespace copies such data to a memory file, and each maps the
// parts of that file that equal its own. The mappings are private, so a later write still changes
// only the writer's page.
#pragma once

#include <memory>

#include "base/file_descriptor.h"
#include "loader/link/image.h"

namespace pyplex::loader::detail {

/// Call it right after the library's constructors, while no other thread can write its variables.
/// Keep the result for as long as the library. It is null if nothing was worth sharing.
std::shared_ptr<const base::FileDescriptor> shareCommonPages(const Image& image,
                                                             const std::string& path) noexcept;

}  // namespace pyplex::loader::detail
