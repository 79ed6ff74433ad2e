// NumPy's .npy and .npz files.
#pragma once

#include <pyplex/value.h>

#include <string>
#include <string_view>

namespace pyplex::tools {

/// Reads a .npy file of version 1 to 3. Numbers give a row-major Tensor in this machine's byte
/// order. Text and bytes give what ndarray.tolist() would. Throws an Error that names the file.
Value readNpy(const std::string& path);
/// The same, from the file's contents. Its Error gives only the cause.
Value decodeNpy(std::string file);

/// Whether a .npy file can hold this element type.
bool hasNpyType(DType dtype);

/// Whether `value` is one array: a tensor; a bool, a number, a string or bytes; or nested lists
/// of those scalars that have one kind and a rectangular shape.
bool isArray(const Value& value);

/// The contents of a .npy file. `array` passes isArray; a tensor is on the CPU and passes
/// hasNpyType.
std::string encodeNpy(const Value& array);

/// The contents of a .npz file of such arrays.
std::string encodeNpz(const Kwargs& arrays);

}  // namespace pyplex::tools
