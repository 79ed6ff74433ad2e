// Naming the parts of what a model returns, for a file or a protocol that holds only arrays.
#pragma once

#include <pyplex/value.h>

#pragma GCC visibility push(default)
namespace pyplex {

struct OutputOptions {
  /// Reads a list of rows as a table. Dicts with the same keys give one output for each key, so
  /// [{"a": 1}, {"a": 2}] is "a": [1, 2]. In an array, a row may then be a tuple, and strings and
  /// bytes may mix.
  bool tables = false;
};

/// Splits a result into arrays, in order. An array is a tensor, a scalar, or nested lists that are
/// rectangular and hold only bools, only numbers, only strings or only bytes. None is left out.
///
///   x                        "output_0"
///   (x, None, y)             "output_0", "output_2"
///   {"a": x, "b": (y, z)}    "a", "b.0", "b.1"
///
/// A named tuple's fields count as keys, and a key that is no string is printed. So two outputs can
/// have one name. They share the result's memory. Throws ConversionError if it holds an Obj.
Kwargs namedOutputs(const Value& result, const OutputOptions& options = {});

}  // namespace pyplex
#pragma GCC visibility pop
