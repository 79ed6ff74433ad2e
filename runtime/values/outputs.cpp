#include <pyplex/outputs.h>

#include <algorithm>
#include <optional>
#include <sstream>

namespace pyplex {
namespace {

/// Tells whether one value is a scalar, or rectangular lists of one kind of scalar.
class ArrayCheck {
 public:
  explicit ArrayCheck(bool tables) : tables_(tables) {}

  bool passes(const Value& value) {
    for (const Value* first = &value; isLevel(*first, sizes_.size());) {
      sizes_.push_back(first->size());
      if (first->size() == 0) break;
      first = first->toList().data();
    }
    return fits(value, 0);
  }

 private:
  using Kind = Value::Kind;

  bool isLevel(const Value& value, std::size_t depth) const {
    return value.isList() || (tables_ && depth > 0 && value.isTuple());
  }

  bool fits(const Value& value, std::size_t depth) {
    if (depth == sizes_.size()) return fitsScalar(value.kind());
    return isLevel(value, depth) && value.size() == sizes_[depth] &&
           std::all_of(value.toList().begin(), value.toList().end(),
                       [&](const Value& item) { return fits(item, depth + 1); });
  }

  bool fitsScalar(Kind kind) {
    if (kind == Kind::Int) kind = Kind::Float;
    if (kind == Kind::Bytes && tables_) kind = Kind::String;
    if (!kind_) kind_ = kind;
    return kind == kind_ && (kind == Kind::Bool || kind == Kind::Float || kind == Kind::String ||
                             kind == Kind::Bytes);
  }

  const bool tables_;
  std::vector<std::size_t> sizes_;
  std::optional<Kind> kind_;
};

/// Turns a list of dicts that have the same keys into a dict of lists. Anything else gives None.
Value asColumns(const Value& rows) {
  if (!rows.isList() || rows.size() == 0 || !rows[0].isDict()) return {};
  Value::Entries columns = rows[0].toDict();
  for (auto& [key, column] : columns) {
    Value::Items items;
    for (const Value& row : rows.toList()) {
      if (!key.isString() || !row.isDict() || row.size() != columns.size() ||
          !row.contains(key.toString())) {
        return {};
      }
      items.push_back(row[key.toString()]);
    }
    column = Value::list(std::move(items));
  }
  return Value::dict(std::move(columns));
}

std::string keyText(const Value& key) {
  if (key.isString()) return key.toString();
  std::ostringstream text;
  text << key;
  return text.str();
}

void collectOutputs(const Value& value, const std::string& path, bool tables, Kwargs& outputs) {
  if (value.isNone()) return;
  if (value.isTensor() || ArrayCheck(tables).passes(value)) {
    outputs.emplace_back(path.empty() ? "output_0" : path, value);
    return;
  }
  const std::string prefix = path.empty() ? "" : path + ".";
  if (value.isDict()) {
    for (const auto& [key, item] : value.toDict()) {
      collectOutputs(item, prefix + keyText(key), tables, outputs);
    }
  } else if (const Value columns = tables ? asColumns(value) : Value(); !columns.isNone()) {
    collectOutputs(columns, path, tables, outputs);
  } else {
    const std::vector<std::string> fields = value.fieldNames();
    const std::string stem = path.empty() ? "output_" : prefix;
    for (std::size_t i = 0; i < value.size(); ++i) {
      const std::string name = fields.empty() ? stem + std::to_string(i) : prefix + fields[i];
      collectOutputs(value[i], name, tables, outputs);
    }
  }
}

}  // namespace

Kwargs namedOutputs(const Value& result, const OutputOptions& options) {
  Kwargs outputs;
  collectOutputs(result, {}, options.tables, outputs);
  return outputs;
}

}  // namespace pyplex
