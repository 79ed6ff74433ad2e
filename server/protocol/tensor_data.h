// A tensor's elements, as JSON and in the binary extension's form.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "server/json/reader.h"
#include "server/json/writer.h"
#include "server/protocol/named_tensor.h"

namespace pyplex::server {

// The readers fill in the elements of an input that has its datatype and its shape, which makes
// `count` elements. They allocate in proportion to the data that is there. They throw Refusal.

/// The data may be flat, or nested as the shape is.
void readJsonData(NamedTensor& input, std::size_t count, Json data);
/// The tensor lies over `bytes` and keeps `owner`, if they are aligned for its type.
void readBinaryData(NamedTensor& input, std::size_t count, std::span<char> bytes,
                    std::shared_ptr<void> owner);

/// Writes a flat array.
void writeJsonData(JsonWriter& json, const NamedTensor& output);
std::size_t binarySize(const NamedTensor& output);
void appendBinaryData(std::string& body, const NamedTensor& output);

}  // namespace pyplex::server
