#include "runtime/engine/registrations.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/text.h"

namespace pyplex::detail {
namespace {

bool isIdentifier(std::string_view name) {
  const auto isDigit = [](char c) { return c >= '0' && c <= '9'; };
  const auto isPart = [&](char c) {
    const auto lower = static_cast<unsigned char>(c | 0x20);
    return isDigit(c) || c == '_' || (lower >= 'a' && lower <= 'z') || lower >= 0x80;
  };
  return !name.empty() && !isDigit(name[0]) && std::all_of(name.begin(), name.end(), isPart) &&
         base::isUtf8(name);
}

bool isModuleName(std::string_view name) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    if (!isIdentifier(name.substr(0, dot))) return false;
    name.remove_prefix(dot + 1);
  }
  return isIdentifier(name);
}

/// An interpreter applies a registration later, inside someone else's call, so it must not fail.
void check(const Registration& registration) {
  const std::string& module = registration.module;
  if (!isModuleName(module)) throw InvalidArgument("'" + module + "' is not a module name");
  const std::string top = module.substr(0, module.find('.'));
  if (top == "_pyplex" || top == "sys" || top == "builtins" || top == "__main__") {
    throw InvalidArgument("the module '" + module + "' is reserved");
  }
  if (registration.function && !isIdentifier(registration.name)) {
    throw InvalidArgument("'" + registration.name + "' is not a function name");
  }
  if (!base::isUtf8(registration.source)) {
    throw InvalidArgument("the source of the module '" + module + "' is not UTF-8");
  }
}

}  // namespace

void Registrations::add(Registration registration) {
  check(registration);
  // Declared before the lock: a function's destructor is the host's code.
  std::shared_ptr<const Registration> replaced;
  const std::lock_guard lock(mutex_);
  registration.version = version() + 1;
  const auto added = registrations_.emplace_back(std::make_shared<Registration>(registration));
  const auto same = std::find_if(registrations_.begin(), registrations_.end(), [&](const auto& r) {
    return r->module == added->module && r->name == added->name;
  });
  if (*same != added) {
    replaced = std::move(*same);
    registrations_.erase(same);
  }
  version_.store(added->version, std::memory_order_release);
}

Registrations::List Registrations::since(std::uint64_t version) const {
  const std::lock_guard lock(mutex_);
  List newer;
  std::copy_if(registrations_.begin(), registrations_.end(), std::back_inserter(newer),
               [&](const auto& registration) { return registration->version > version; });
  return newer;
}

void Registrations::clear() noexcept {
  List dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(registrations_);
}

}  // namespace pyplex::detail
