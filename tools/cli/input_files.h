// The files that a model's arguments come from.
#pragma once

#include <pyplex/value.h>

#include <string>

namespace pyplex::tools {

/// By the file's ending: the value in a .json file, a list of the lines of a .txt file, or a list
/// that holds an image's bytes. Any other file is read as .npy. Throws Error.
Value readInput(const std::string& path);

}  // namespace pyplex::tools
