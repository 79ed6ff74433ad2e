// The source files that `pyplex optimize` carries inside it.
#pragma once

#include <span>
#include <string_view>

namespace pyplex::compiler {

struct Source {
  std::string_view path;
  std::string_view text;
};

/// The package _pyplex_compiler.
std::span<const Source> pythonSources();
/// The C++ that it compiles on the user's machine: the kernels and the support library.
std::span<const Source> nativeSources();

}  // namespace pyplex::compiler
