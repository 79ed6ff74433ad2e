#include "interpreter/thread_modes.h"

#include <dlfcn.h>

#include <optional>
#include <string>

#include "interpreter/torch_interop.h"

namespace pyplex::bridge {
namespace {

using Fingerprint = ThreadModes::Fingerprint;

void* findInTorch(const char* library, const char* name) {
  const std::string symbol = py::str(helper("_pyplex.torch_compat", name));
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? dlsym(handle, symbol.c_str()) : nullptr;
}

struct Symbols {
  decltype(Fingerprint::dispatchKeys)* dispatchKeys;
  std::int64_t (*countFunctionModes)();
};

/// Null until torch is imported, or if it lacks one. The keys have an address for each thread.
const Symbols* findSymbols() {
  thread_local std::optional<Symbols> symbols;
  if (!symbols) {
    if (!isTorchImported()) return nullptr;
    symbols = {static_cast<decltype(Symbols::dispatchKeys)>(
                   findInTorch("libc10.so", "DISPATCH_KEYS_SYMBOL")),
               reinterpret_cast<decltype(Symbols::countFunctionModes)>(
                   findInTorch("libtorch_cpu.so", "COUNT_FUNCTION_MODES_SYMBOL"))};
  }
  const bool isWhole = symbols->dispatchKeys != nullptr && symbols->countFunctionModes != nullptr;
  return isWhole ? &*symbols : nullptr;
}

Fingerprint readFingerprint() {
  const Symbols* symbols = findSymbols();
  if (symbols == nullptr) return {};
  return {*symbols->dispatchKeys, symbols->countFunctionModes()};
}

}  // namespace

ThreadModes::ThreadModes(bool isActive) : isActive_(isActive) {
  if (isActive_) before_ = readFingerprint();
  if (before_ != Fingerprint{}) saved_ = helper("_pyplex.thread_modes", "read")();
}

ThreadModes::~ThreadModes() {
  if (!isActive_) return;
  try {
    // One mode can take another's place and leave the same fingerprint.
    if (!saved_ && readFingerprint() == before_) return;
    helper("_pyplex.thread_modes", "restore")(saved_ ? saved_ : py::none());
    *findSymbols()->dispatchKeys = before_.dispatchKeys;
  } catch (const std::exception&) {
    raiseCurrentException();
    PyErr_WriteUnraisable(nullptr);
  }
}

}  // namespace pyplex::bridge
