#include "runtime/engine/marshal.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "runtime/engine/engine.h"
#include "runtime/engine/host_function.h"
#include "runtime/engine/object_ref.h"
#include "runtime/values/access.h"
#include "runtime/values/tensor_dlpack.h"

namespace pyplex::detail {
namespace {

/// torch has no negative strides, and assumes that elements are aligned.
bool torchCanView(const Tensor& tensor) {
  const Strides& strides = tensor.strides();
  return std::none_of(strides.begin(), strides.end(), [](std::int64_t s) { return s < 0; }) &&
         reinterpret_cast<std::uintptr_t>(tensor.data()) % dtypeSize(tensor.dtype()) == 0;
}

struct ExportedTensor final : HostRef, DLManagedTensor {
  ExportedTensor(HostRefs& refs, Tensor exported, std::shared_ptr<void> ownerUntilFinalized)
      : HostRef(refs, std::move(ownerUntilFinalized)),
        DLManagedTensor{{}, nullptr, destroy},
        tensor(std::move(exported)) {
    dl_tensor = describeDLPack(tensor);
  }
  static void destroy(DLManagedTensor* self) { delete static_cast<ExportedTensor*>(self); }

  const Tensor tensor;
};

DLManagedTensor* exportTensor(const Engine& receiver, HostRefs& refs, const Tensor& tensor) {
  const std::shared_ptr<void>& owner = Access::owner(tensor);
  // The owner of an engine's own result points at that engine: see readValue.
  if (owner.get() != &receiver) return new ExportedTensor(refs, tensor, nullptr);
  Tensor view = Tensor::wrap(tensor.data(), tensor.shape(), tensor.dtype(), nullptr,
                             tensor.strides(), tensor.device());
  return new ExportedTensor(refs, std::move(view), owner);
}

std::string readText(PyplexNode*& cursor) {
  const PyplexNode& node = *cursor++;
  return {node.text, node.size};
}

Value::Items readItems(Engine& sender, std::size_t size, PyplexNode*& cursor,
                       ArgumentEncoder* arguments) {
  Value::Items items;
  items.reserve(size);
  for (std::size_t i = 0; i < size; ++i) items.push_back(readValue(sender, cursor, arguments));
  return items;
}

std::shared_ptr<ObjectRef> takeReference(Engine& sender, PyplexGarbageKind kind, void* pointer) {
  return std::make_shared<ObjectRef>(sender.shared_from_this(), PyplexGarbage{kind, pointer});
}

}  // namespace

ArgumentEncoder::~ArgumentEncoder() {
  for (const PyplexNode& node : nodes_) {
    if (node.kind == PyplexKind::Tensor) dlpack::destroy(node.tensor);
    if (node.kind == PyplexKind::Function) destroyUnusedFunction(node.function);
  }
  if (retainsMemory_) receiver_.releaseMemory(Engine::MemoryUser::Other);
}

// The destructor frees each HostRef that the bridge did not take. Retaining the memory keeps
// HostRefs::releaseAll from freeing the same ones first.
HostRefs& ArgumentEncoder::hostRefs() {
  if (!retainsMemory_) receiver_.retainMemory(Engine::MemoryUser::Other);
  retainsMemory_ = true;
  return receiver_.hostRefs();
}

PyplexNode& ArgumentEncoder::append(PyplexKind kind, std::size_t size) {
  return nodes_.emplace_back(PyplexNode{kind, size, {}});
}

ArgumentEncoder& ArgumentEncoder::add(const Value& value) {
  write(value, 0);
  ++positional_;
  return *this;
}

ArgumentEncoder& ArgumentEncoder::addText(std::string_view text) {
  writeText(PyplexKind::String, text);
  ++positional_;
  return *this;
}

ArgumentEncoder& ArgumentEncoder::addFunction(HostFunction function) {
  PyplexNode& node = append(PyplexKind::Function);
  node.function = exportFunction(receiver_, hostRefs(), std::move(function));
  ++positional_;
  return *this;
}

ArgumentEncoder& ArgumentEncoder::addAll(const Args& args, const Kwargs& kwargs) {
  nodes_.reserve(nodes_.size() + args.size() + 2 * kwargs.size());
  for (const Value& value : args) add(value);
  for (const auto& [name, value] : kwargs) {
    writeText(PyplexKind::String, name);
    write(value, 0);
    ++keywords_;
  }
  return *this;
}

void ArgumentEncoder::writeText(PyplexKind kind, std::string_view text) {
  append(kind, text.size()).text = text.empty() ? "" : text.data();
}

void ArgumentEncoder::write(const Value& value, int depth) {
  // An empty container is a level too, as it is for the bridge on the way back.
  if (depth >= kPyplexMaxDepth && (value.isList() || value.isTuple() || value.isDict())) {
    throw ConversionError("a value is nested more than " + std::to_string(kPyplexMaxDepth) +
                          " deep");
  }
  switch (value.kind()) {
    case Value::Kind::None:
      append(PyplexKind::None);
      break;
    case Value::Kind::Bool:
      append(PyplexKind::Bool).integer = value.toBool() ? 1 : 0;
      break;
    case Value::Kind::Int:
      append(PyplexKind::Int).integer = value.toInt();
      break;
    case Value::Kind::Float:
      append(PyplexKind::Float).real = value.toFloat();
      break;
    case Value::Kind::String:
      writeText(PyplexKind::String, value.toString());
      break;
    case Value::Kind::Bytes:
      writeText(PyplexKind::Bytes, value.toBytes());
      break;
    case Value::Kind::Tensor: {
      Tensor tensor = value.toTensor();
      if (!torchCanView(tensor)) tensor = tensor.clone();
      PyplexNode& node = append(PyplexKind::Tensor);
      tensors_.push_back(std::move(tensor));
      node.tensor = exportTensor(receiver_, hostRefs(), tensors_.back());
      break;
    }
    case Value::Kind::List:
    case Value::Kind::Tuple:
      writeSequence(value, depth);
      break;
    case Value::Kind::Dict:
      append(PyplexKind::Dict, value.size());
      for (const auto& [key, item] : value.toDict()) {
        write(key, depth + 1);
        write(item, depth + 1);
      }
      break;
    case Value::Kind::Object: {
      const ObjectRef& object = *Access::ref(value);
      if (&object.engine() != &receiver_) {
        throw SessionError("an Obj of interpreter " + std::to_string(object.engine().index()) +
                           " was passed to another interpreter. Use toValue or createMovable");
      }
      append(PyplexKind::Object).object = object.pointer();
      break;
    }
  }
}

void ArgumentEncoder::writeSequence(const Value& value, int depth) {
  const Value::Items& items = value.toList();
  std::vector<std::string> names = value.fieldNames();
  if (names.empty()) {
    append(value.isList() ? PyplexKind::List : PyplexKind::Tuple, items.size());
    for (const Value& item : items) write(item, depth + 1);
    return;
  }
  const std::vector<std::string>& kept = fieldNames_.emplace_back(std::move(names));
  append(PyplexKind::NamedTuple, items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    writeText(PyplexKind::String, kept[i]);
    write(items[i], depth + 1);
  }
}

const Tensor* ArgumentEncoder::findTensor(const void* address) {
  const auto startOf = [](const Tensor& tensor) {
    return reinterpret_cast<std::uintptr_t>(tensor.data());
  };
  if (!std::exchange(tensorsSorted_, true)) {
    std::sort(tensors_.begin(), tensors_.end(),
              [&](const Tensor& a, const Tensor& b) { return startOf(a) < startOf(b); });
  }
  const auto wanted = reinterpret_cast<std::uintptr_t>(address);
  const auto after =
      std::partition_point(tensors_.begin(), tensors_.end(),
                           [&](const Tensor& each) { return startOf(each) <= wanted; });
  if (after == tensors_.begin() || after[-1].numel() == 0) return nullptr;
  const Tensor& tensor = after[-1];
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < tensor.dim(); ++axis) {
    span += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
  }
  const bool inside =
      wanted - startOf(tensor) < static_cast<std::size_t>(span) * dtypeSize(tensor.dtype());
  // Memory with no owner may really belong to something that only Python's tensor keeps alive.
  return inside && Access::owner(tensor) ? &tensor : nullptr;
}

Value readValue(Engine& sender, PyplexNode*& cursor, ArgumentEncoder* arguments) {
  PyplexNode& node = *cursor++;
  switch (node.kind) {
    case PyplexKind::None:
      return {};
    case PyplexKind::Bool:
      return node.integer != 0;
    case PyplexKind::Int:
      return node.integer;
    case PyplexKind::Float:
      return node.real;
    case PyplexKind::String:
      return std::string(node.text, node.size);
    case PyplexKind::Bytes:
      return Value::bytes({node.text, node.size});
    case PyplexKind::Tensor: {
      // A view of an argument needs only that argument's owner. Holding Python's tensor too would
      // build an endless chain for a caller that passes each result back in.
      const DLTensor& tensor = node.tensor->dl_tensor;
      if (const Tensor* argument =
              arguments != nullptr ? arguments->findTensor(tensor.data) : nullptr) {
        return viewDLPack(tensor, Access::owner(*argument));
      }
      std::shared_ptr<void> owner(takeReference(sender, PyplexGarbageKind::Tensor, node.tensor),
                                  &sender);
      return viewDLPack(std::exchange(node.tensor, nullptr)->dl_tensor, std::move(owner));
    }
    case PyplexKind::List:
      return Value::list(readItems(sender, node.size, cursor, arguments));
    case PyplexKind::Tuple:
      return Value::tuple(readItems(sender, node.size, cursor, arguments));
    case PyplexKind::NamedTuple:
      return Value::namedTuple(readNamedValues(sender, node.size, cursor, arguments));
    case PyplexKind::Dict: {
      Value::Entries entries(node.size);
      for (auto& [key, item] : entries) {
        key = readValue(sender, cursor, arguments);
        item = readValue(sender, cursor, arguments);
      }
      return Value::dict(std::move(entries));
    }
    case PyplexKind::Object: {
      auto object = takeReference(sender, PyplexGarbageKind::Object, node.object);
      node.object = nullptr;
      return Access::makeObj(std::move(object));
    }
    case PyplexKind::Function:
      break;
  }
  throw ConversionError("the bridge sent a value of an unknown kind");
}

Kwargs readNamedValues(Engine& sender, std::size_t count, PyplexNode*& cursor,
                       ArgumentEncoder* arguments) {
  Kwargs values(count);
  for (auto& [name, value] : values) {
    name = readValue(sender, cursor, arguments).toString();
    value = readValue(sender, cursor, arguments);
  }
  return values;
}

void ResultDecoder::receive(void* context, PyplexStatus status, PyplexNode* nodes) noexcept {
  ResultDecoder& decoder = *static_cast<ResultDecoder*>(context);
  try {
    const Engine::Exchange exchange(decoder.sender_);
    if (status == PyplexStatus::Ok) {
      decoder.value_ = readValue(decoder.sender_, nodes, decoder.arguments_);
      return;
    }
    std::string type = readText(nodes);
    std::string message = readText(nodes);
    if (status == PyplexStatus::ConversionError) throw ConversionError(message);
    if (status == PyplexStatus::PackageError) throw PackageError(message);
    throw PythonError(std::move(type), std::move(message), readText(nodes));
  } catch (...) {
    decoder.error_ = std::current_exception();
  }
}

Value ResultDecoder::take() {
  if (error_) std::rethrow_exception(error_);
  return std::move(value_);
}

}  // namespace pyplex::detail
