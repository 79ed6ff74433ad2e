// Random Values on their way into an interpreter and out of it. A round trip alone would miss two
// faults that undo each other, so each direction is also checked against Python's own literals.

#include <cmath>
#include <cstring>
#include <limits>

#include "tests/properties/random.h"
#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kHelpers = R"(
import collections, struct
def real(bits): return struct.unpack("d", struct.pack("Q", bits))[0]
def fields(**items): return collections.namedtuple("T", items)(**items)
def tensor(dtype, shape, data):
    import torch
    flat = torch.tensor(list(data), dtype=torch.uint8)
    dtype = getattr(torch, dtype)
    return flat.view(dtype).reshape(shape) if data else torch.empty(shape, dtype=dtype)
def exact(x):
    """What tells x from every other value: 1 from True, 0.0 from -0.0, one order from another."""
    if isinstance(x, float): return struct.pack("d", x), float
    if isinstance(x, dict): return [exact(item) for item in x.items()], dict
    if isinstance(x, list): return [exact(item) for item in x], list
    if isinstance(x, tuple): return [exact(item) for item in x], getattr(x, "_fields", ())
    if hasattr(x, "dtype"): return x.dtype, x.shape, repr(x.tolist())
    return x, type(x)
def same(a, b): return exact(a) == exact(b)
)";

/// A value, and a Python expression for the same.
struct Sample {
  Value value;
  std::string source;
};

std::string escaped(const char* format, unsigned code) {
  char text[16];
  std::snprintf(text, sizeof text, format, code);
  return text;
}

class Generator {
 public:
  Generator(std::uint64_t stream, bool withTensors) : random_(stream), withTensors_(withTensors) {}

  Sample any(int depth) {
    if (withTensors_ && random_.oneIn(3)) return tensor();
    if (depth == 0 || random_.oneIn(depth + 1)) return scalar(random_.below(6));
    return container(random_.below(4), depth);
  }

 private:
  std::size_t length() { return random_.below(random_.oneIn(10) ? 300 : 6); }

  Sample scalar(std::size_t kind) {
    if (kind == 0) return {{}, "None"};
    if (kind == 1) return random_.oneIn(2) ? Sample{true, "True"} : Sample{false, "False"};
    return kind == 2 ? integer() : kind == 3 ? real() : kind == 4 ? text() : bytes(length());
  }

  /// Often at a power of two, where one of Python's digits or one of C's types ends.
  Sample integer() {
    const std::size_t shift = random_.below(64);
    std::uint64_t bits = random_.oneIn(2) ? random_.bits() >> shift : std::uint64_t{1} << shift;
    bits -= random_.below(2);
    const auto number = static_cast<std::int64_t>(random_.oneIn(2) ? -bits : bits);
    return {number, std::to_string(number)};
  }

  Sample real() {
    using Limits = std::numeric_limits<double>;
    constexpr double kEdges[] = {0, 1, Limits::infinity(), Limits::denorm_min(), Limits::max()};
    std::uint64_t bits = random_.bits();
    double number = 0;
    std::memcpy(&number, &bits, sizeof number);
    if (std::isnan(number) || random_.oneIn(2))
      number = std::copysign(random_.oneOf(kEdges), number);
    std::memcpy(&bits, &number, sizeof bits);
    return {number, "real(" + std::to_string(bits) + ")"};
  }

  /// Python stores a string in one of four ways, by its highest character.
  Sample text() {
    constexpr unsigned kEnds[] = {2, 0x80, 0x100, 0x800, 0x10000, 0x110000};
    constexpr unsigned kLeads[] = {0, 0xc0, 0xe0, 0xf0};
    const unsigned end = random_.oneOf(kEnds);
    std::string utf8;
    std::string source = "'";
    for (std::size_t count = length(); count > 0; --count) {
      const auto code = static_cast<unsigned>(random_.below(end));
      if (code >= 0xd800 && code < 0xe000) continue;
      const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
      utf8 += static_cast<char>(kLeads[following] | code >> 6 * following);
      for (int i = following; i-- > 0;) utf8 += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
      source += escaped("\\U%08x", code);
    }
    return {utf8, source + "'"};
  }

  static Sample bytesOf(std::string data) {
    std::string source = "b'";
    for (const unsigned char byte : data) source += escaped("\\x%02x", byte);
    return {Value::bytes(std::move(data)), source + "'"};
  }

  Sample bytes(std::size_t size, std::size_t end = 256) {
    std::string data(size, '\0');
    for (char& byte : data) byte = static_cast<char>(random_.below(end));
    return bytesOf(std::move(data));
  }

  /// Its strides may leave gaps, overlap, or be zero or negative, and its data may be misaligned.
  Sample tensor() {
    constexpr DType kTypes[] = {DType::Bool,    DType::UInt8,     DType::Int16,     DType::Int64,
                                DType::Float16, DType::BFloat16,  DType::Float32,   DType::Float64,
                                DType::Int32,   DType::Complex64, DType::Complex128};
    const DType dtype = random_.oneOf(kTypes);
    const auto size = static_cast<std::int64_t>(dtypeSize(dtype));
    Shape shape;
    Strides strides;
    std::string sizes;
    std::vector<std::int64_t> offsets{0};
    for (std::size_t axis = random_.below(4); axis > 0; --axis) {
      shape.push_back(random_.oneIn(12) ? 0 : 1 + static_cast<std::int64_t>(random_.below(4)));
      strides.push_back(static_cast<std::int64_t>(random_.below(10)) - 1);
      sizes += std::to_string(shape.back()) + ",";
      for (const std::int64_t offset : std::exchange(offsets, {})) {
        for (int i = 0; i < shape.back(); ++i) offsets.push_back(offset + i * strides.back());
      }
    }
    const auto memory = std::make_shared<std::string>(
        bytes(128 * size, dtype == DType::Bool ? 2 : 256).value.toBytes());
    char* first = memory->data() + 16 * size + (random_.oneIn(8) ? 1 : 0);
    std::string elements;
    for (const std::int64_t offset : offsets) elements.append(first + offset * size, size);
    return {Tensor::wrap(first, shape, dtype, memory, strides),
            "tensor('" + std::string(dtypeName(dtype)) + "', [" + sizes + "], " +
                bytesOf(elements).source + ")"};
  }

  /// No two keys of a dict may be equal, so each holds its position.
  Sample key(std::size_t position) {
    const std::string number = std::to_string(position);
    if (random_.oneIn(3)) return {position, number};
    if (random_.oneIn(2)) return {"k" + number, "'k" + number + "'"};
    const Sample other = scalar(random_.below(6));
    return {Value::tuple({position, other.value}), "(" + number + ", " + other.source + ")"};
  }

  Sample container(std::size_t kind, int depth) {
    enum { kList, kTuple, kNamedTuple, kDict };
    Value::Items items;
    Kwargs fields;
    Value::Entries entries;
    std::string source;
    const std::size_t count = (depth == 1 ? length() : random_.below(5)) + (kind == kNamedTuple);
    for (std::size_t i = 0; i < count; ++i) {
      const Sample item = any(depth - 1);
      if (kind == kDict) {
        const Sample name = key(i);
        entries.emplace_back(name.value, item.value);
        source += name.source + ": ";
      } else if (kind == kNamedTuple) {
        fields.emplace_back(escaped("f%u", static_cast<unsigned>(count - i)), item.value);
        source += fields.back().first + "=";
      }
      items.push_back(item.value);
      source += item.source + ", ";
    }
    if (kind == kList) return {Value::list(items), "[" + source + "]"};
    if (kind == kTuple) return {Value::tuple(items), "(" + source + ")"};
    if (kind == kNamedTuple) return {Value::namedTuple(fields), "fields(" + source + ")"};
    return {Value::dict(entries), "{" + source + "}"};
  }

  Random random_;
  const bool withTensors_;
};

void checkCrossings(int cases, int depth, bool withTensors) {
  const InterpreterManager manager(optionsFor(1));
  const InterpreterSession session = manager.acquire();
  session.exec(kHelpers);
  const Obj same = session.eval("same");
  const Obj echo = session.eval("lambda *args, **kwargs: (args, kwargs)");
  for (int number = 0; number < cases; ++number) {
    const auto [value, source] = Generator(number, withTensors).any(depth);
    SCOPED_TRACE("case " + std::to_string(number) + ": " + source.substr(0, 2000));
    const Obj literal = session.eval(source);
    ASSERT_TRUE(same({value, literal}).toValue().toBool()) << "on the way in";
    const Value received = literal.toValue();
    ASSERT_EQ(received, value) << "on the way out";
    ASSERT_TRUE(same({received, literal}).toValue().toBool()) << "on the way out and in";
    ASSERT_EQ(echo({value, received}, {{"key", value}}).toValue(),
              Value::tuple({Value::tuple({value, value}), Value::dict({{"key", value}})}));
  }
}

TEST(ValueProperties, PlainValuesCrossUnchanged) { checkCrossings(300, 3, false); }

TEST(ValueProperties, TensorsOfAnyLayoutCrossUnchanged) { checkCrossings(100, 1, true); }

TEST(ValueProperties, WhatIsNestedNearTheLimitCrossesBothWaysOrNeither) {
  const InterpreterManager manager(optionsFor(1));
  const InterpreterSession session = manager.acquire();
  const Obj wrap = session.eval("lambda kind, x: [[x], (x,), {0: x}][kind]");
  const auto crosses = [](const auto& step) {
    return !throws<ConversionError>([&] { step(); }, "nested more than 200 deep");
  };
  Random random(0);
  for (Value value : {Value(1), Value::list({}), Value::dict({})}) {
    Obj object = session.fromValue(value);
    for (int depth = value.isInt() ? 1 : 2; depth < 204; ++depth) {
      const std::size_t kind = random.below(3);
      const Value wrapped[] = {Value::list({value}), Value::tuple({value}),
                               Value::dict({{0, value}})};
      value = wrapped[kind];
      object = wrap({kind, object});
      if (depth < 198) continue;
      EXPECT_EQ(crosses([&] { session.fromValue(value); }), depth <= 200) << depth;
      EXPECT_EQ(crosses([&] { EXPECT_EQ(object.toValue(), value); }), depth <= 200) << depth;
    }
  }
}

}  // namespace
}  // namespace pyplex::testing
