// Protocol Buffers, read and written field by field with protozero.
//
// Generated classes would build a whole message before any limit could be checked, at some 60 bytes
// of memory for each byte of a hostile one. They would also copy each tensor once more. Here a
// message's layout is an enum of its field numbers, beside the code that reads or writes it.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "server/errors.h"

namespace pyplex::server {

using WireWriter = protozero::pbf_writer;

/// One field of a message that is being read. Each member throws RequestError for another type.
class WireField {
 public:
  explicit WireField(protozero::pbf_reader reader) noexcept : reader_(reader) {}

  std::uint32_t number() const noexcept { return reader_.tag(); }

  /// A string, bytes or a message.
  std::string_view bytes() const {
    const protozero::data_view view = as(Type::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  /// A bool, or an integer of any size. A negative one is in two's complement.
  std::uint64_t integer() const { return as(Type::varint).get_uint64(); }
  double real() const { return as(Type::fixed64).get_double(); }

  // A repeated field of numbers may come packed, or as a field for each.

  template <typename Visit>
  void forEachInteger(Visit visit) const {
    if (!isPacked()) return visit(integer());
    for (const std::uint64_t each : as(Type::length_delimited).get_packed_uint64()) visit(each);
  }
  template <typename Visit>
  void forEachFloat(Visit visit) const {
    if (!isPacked()) return visit(as(Type::fixed32).get_float());
    for (const float each : as(Type::length_delimited).get_packed_float()) visit(each);
  }
  template <typename Visit>
  void forEachDouble(Visit visit) const {
    if (!isPacked()) return visit(real());
    for (const double each : as(Type::length_delimited).get_packed_double()) visit(each);
  }

 private:
  using Type = protozero::pbf_wire_type;

  bool isPacked() const noexcept { return reader_.wire_type() == Type::length_delimited; }

  protozero::pbf_reader as(Type type) const {
    if (reader_.wire_type() == type) return reader_;
    throw RequestError("the message is not valid: field " + std::to_string(number()) +
                       " has the wrong type");
  }

  protozero::pbf_reader reader_;
};

/// Gives `visit` each WireField in turn. Throws RequestError if the message is damaged.
template <typename Visit>
void forEachField(std::string_view message, Visit visit) try {
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next(); reader.skip()) {
    visit(WireField(reader));
  }
} catch (const protozero::exception& error) {
  throw RequestError(std::string("the message is not valid Protocol Buffers: ") + error.what());
}

/// The string in a field, or an empty one. If the field comes twice, the last counts.
inline std::string_view stringIn(std::string_view message, std::uint32_t number) {
  std::string_view text;
  forEachField(message, [&](const WireField& field) {
    if (field.number() == number) text = field.bytes();
  });
  return text;
}

inline void addString(WireWriter& writer, std::uint32_t number, std::string_view text) {
  writer.add_string(number, text.data(), text.size());
}

/// The entry of a map is a message with these fields.
enum MapEntry : std::uint8_t { kMapKey = 1, kMapValue };

}  // namespace pyplex::server
