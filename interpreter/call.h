// The bridge's one operation: calling a Python object, and replying with its result or its error.
#pragma once

#include "interpreter/bridge_abi.h"

namespace pyplex::bridge {

/// Needs the GIL.
void call(const PyplexCall* request, PyplexReceiver receiver);

/// In a catch block, with the GIL: sends the exception as the reply.
void replyWithCurrentException(PyplexReceiver receiver) noexcept;
/// Needs no GIL.
void replyWithError(PyplexReceiver receiver, const char* type, const char* message) noexcept;

}  // namespace pyplex::bridge
