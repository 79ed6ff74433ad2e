// Function pointers that carry a context. They tell an override which namespace or library is
// calling; the return address cannot, because a tail call loses it.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "loader/arch/arch.h"

namespace pyplex::loader::detail {

/// The integer and pointer arguments of a call that came through a thunk.
struct CallArguments {
  const std::uintptr_t* registers;
  const std::uintptr_t* stack;

  template <typename T>
  T get(std::size_t index) const {
    const std::size_t count = kArch.argumentRegisters;
    const std::uintptr_t word = index < count ? registers[index] : stack[index - count];
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(word);
    } else {
      return static_cast<T>(word);
    }
  }
};

/// Owns a few bytes of code. Thunks come from a process-wide pool whose code pages never change, so
/// making one costs no mapping and no page is ever writable and executable.
class Thunk {
 public:
  /// Both pointers of CallArguments travel in registers, which the assembly relies on.
  using Handler = std::uintptr_t (*)(void* context, CallArguments arguments);
  using Resolver = std::uintptr_t (*)(void* context);
  using Direct = void (*)();

  /// What the assembly reads. Each lies at a fixed distance from its code.
  struct Record {
    void (*entry)();
    void (*handler)();
    void* context;
    Record* nextFree;
  };

  /// A function that returns what `handler` does. Throws FileError.
  Thunk(Handler handler, void* context);
  /// A function that passes the call on to the address that `resolver` returns. Throws FileError.
  Thunk(Resolver resolver, void* context);
  /// A function of up to three integer arguments, which jumps to one that takes the context as its
  /// fourth. It costs two instructions. Throws FileError.
  Thunk(Direct target, void* context);
  Thunk(Thunk&& other) noexcept : record_(std::exchange(other.record_, nullptr)) {}
  ~Thunk();

  std::uintptr_t address() const;

 private:
  explicit Thunk(const Record& contents);

  Record* record_;
};

}  // namespace pyplex::loader::detail
