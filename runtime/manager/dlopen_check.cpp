#include "runtime/manager/dlopen_check.h"

#include <dlfcn.h>
#include <pyplex/errors.h>
#include <unwind.h>

#include <string>
#include <string_view>

namespace pyplex::detail {
namespace {

_Unwind_Reason_Code findDlFrame(_Unwind_Context* frame, void* result) {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(_Unwind_GetIP(frame) - 1), &info) == 0) return _URC_NO_REASON;
  const std::string_view name = info.dli_sname != nullptr ? info.dli_sname : "";
  if (name != "dlopen" && name != "dlmopen" && name != "dlclose") return _URC_NO_REASON;
  *static_cast<std::string_view*>(result) = name;
  return _URC_END_OF_STACK;
}

}  // namespace

void requireOutsideDlopen() {
  std::string_view function;
  _Unwind_Backtrace(findDlFrame, &function);
  if (function.empty()) return;
  throw StartError("cannot start interpreters inside " + std::string(function) +
                   ", as from a plug-in's static initialiser: it holds a lock that their threads "
                   "need. Create the manager on first use, such as in a function's static");
}

}  // namespace pyplex::detail
