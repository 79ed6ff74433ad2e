// A tensor's elements, as JSON and in the binary extension's form.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "server/inference/named_tensor.h"
#include "server/json/reader.h"
#include "server/json/writer.h"

namespace pyplex::server {

// The readers fill in the elements of an input that already has its datatype and its shape, of
// `count` elements. They allocate only in proportion to the data that was sent, and they throw
// RequestError.

/// The data may be flat, or nested as the shape is. One element needs no array around it.
void readJsonData(NamedTensor& input, std::size_t count, Json data);
/// If `bytes` are aligned for the type, the tensor uses them with no copy, and keeps `owner`.
void readBinaryData(NamedTensor& input, std::size_t count, std::span<char> bytes,
                    std::shared_ptr<void> owner);

/// Writes the elements, with no brackets around them. Throws RequestError for bytes that are not
/// text.
void writeJsonElements(JsonWriter& json, const NamedTensor& output);
std::size_t binarySize(const NamedTensor& output);
void appendBinaryData(std::string& body, const NamedTensor& output);

}  // namespace pyplex::server
