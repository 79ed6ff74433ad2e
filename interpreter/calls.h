// The bridge's one operation, and how it is interrupted. All of it needs the GIL.
#pragma once

#include "interpreter/bridge_abi.h"

namespace pyplex::bridge {

void call(const PyplexCall* request, PyplexReceiver receiver);
void interrupt(PyplexInterruptTarget* target);

/// In a catch block: sends the exception as the reply.
void replyWithCurrentException(PyplexReceiver receiver) noexcept;
/// Needs no GIL.
void replyWithError(PyplexReceiver receiver, const char* type, const char* message) noexcept;

}  // namespace pyplex::bridge
