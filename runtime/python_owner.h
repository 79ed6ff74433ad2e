// Lets Python share in the ownership of something of the host's.
#pragma once

#include <pyplex/session.h>

#include <memory>
#include <utility>

namespace pyplex::detail {

/// A Python object that does nothing but keep `owned` alive.
inline Obj ownerInPython(const InterpreterSession& session, std::shared_ptr<const void> owned) {
  return session.fromFunction(
      [owned = std::move(owned)](const Args&, const Kwargs&) { return Value(); });
}

}  // namespace pyplex::detail
