// The start of a .npy file: a magic string, a version, a length, and a Python dict literal such as
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
// The elements follow it directly.
#pragma once

#include <pyplex/tensor.h>

#include <bit>
#include <optional>
#include <string>
#include <string_view>

namespace pyplex::tools {

/// How a descr says that elements are in this machine's byte order.
inline constexpr char kNativeOrder = std::endian::native == std::endian::little ? '<' : '>';

struct NpyHeader {
  /// The element type: a byte order, a kind and a size.
  std::string descr;
  bool fortranOrder = false;
  Shape shape;
};

/// Removes the header from the front of `bytes`. Throws an Error that gives only the cause.
NpyHeader takeNpyHeader(std::string_view& bytes);
std::string formatNpyHeader(const NpyHeader& header);

/// A descr without its byte order, such as "f4". Empty if NumPy lacks the type.
std::string_view npyTypeCode(DType dtype);
/// The reverse. It also takes a name, such as "float32", as NumPy does.
std::optional<DType> dtypeOfNpyCode(std::string_view code);

}  // namespace pyplex::tools
