// How the parts of the reader say what is wrong with a file, without knowing its name.
#pragma once

#include <stdexcept>

#include "base/text.h"

namespace pyplex::archive {

using base::inQuotes;

/// what() completes a sentence that starts with the file's name: "is empty".
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace pyplex::archive
