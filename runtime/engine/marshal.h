// Values as the nodes of interpreter/bridge_abi.h, and back.
#pragma once

#include <pyplex/value.h>

#include <exception>
#include <list>
#include <vector>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

class Engine;
class HostRefs;

/// Values on their way into one interpreter. The nodes point into what was added, which must
/// outlive the encoder.
class ArgumentEncoder {
 public:
  explicit ArgumentEncoder(Engine& receiver) noexcept : receiver_(receiver) {}
  ArgumentEncoder(const ArgumentEncoder&) = delete;
  ArgumentEncoder& operator=(const ArgumentEncoder&) = delete;
  ~ArgumentEncoder();

  /// Positional arguments. Throws ConversionError, or SessionError for another interpreter's Obj.
  ArgumentEncoder& add(const Value& value);
  ArgumentEncoder& addText(std::string_view text);
  ArgumentEncoder& addFunction(HostFunction function);
  /// The positional arguments, and then the keyword ones. Nothing may be added after them.
  ArgumentEncoder& addAll(const Args& args, const Kwargs& kwargs);

  PyplexArguments arguments() noexcept { return {nodes_.data(), positional_, keywords_}; }

  /// The tensor that was added whose memory holds this address, or null.
  const Tensor* findTensor(const void* address);

 private:
  void write(const Value& value, int depth);
  void writeSequence(const Value& value, int depth);
  void writeText(PyplexKind kind, std::string_view text);
  PyplexNode& append(PyplexKind kind, std::size_t size = 0);
  HostRefs& hostRefs();

  Engine& receiver_;
  std::vector<PyplexNode> nodes_;
  std::list<std::vector<std::string>> fieldNames_;
  std::vector<Tensor> tensors_;
  bool tensorsSorted_ = false;
  bool retainsMemory_ = false;
  std::size_t positional_ = 0;
  std::size_t keywords_ = 0;
};

/// Builds the value at `cursor`, which `sender` sent, and moves the cursor past it.
/// `arguments` are those of the call that it answers, if any.
Value readValue(Engine& sender, PyplexNode*& cursor, ArgumentEncoder* arguments = nullptr);
/// The same, for `count` pairs of a name and a value.
Kwargs readNamedValues(Engine& sender, std::size_t count, PyplexNode*& cursor,
                       ArgumentEncoder* arguments = nullptr);

/// Receives the bridge's answer.
class ResultDecoder {
 public:
  explicit ResultDecoder(Engine& sender, ArgumentEncoder* arguments = nullptr) noexcept
      : sender_(sender), arguments_(arguments) {}

  PyplexReceiver receiver() noexcept { return {receive, this}; }
  /// The value, or else throws the error.
  Value take();

 private:
  static void receive(void* context, PyplexStatus status, PyplexNode* nodes) noexcept;

  Engine& sender_;
  ArgumentEncoder* arguments_;
  Value value_;
  std::exception_ptr error_;
};

}  // namespace pyplex::detail
