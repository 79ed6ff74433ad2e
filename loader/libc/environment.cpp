#include "loader/libc/environment.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "loader/libc/overrides.h"
#include "loader/support/errors.h"

namespace pyplex::loader::detail {
namespace {

// Release and acquire, so that whoever sees a pointer also sees what it points to.
template <typename T>
void publish(T*& place, std::type_identity_t<T*> value) {
  __atomic_store_n(&place, value, __ATOMIC_RELEASE);
}
template <typename T>
T* observe(T* const& place) {
  return __atomic_load_n(&place, __ATOMIC_ACQUIRE);
}

bool defines(const char* entry, std::string_view name) {
  return std::strncmp(entry, name.data(), name.size()) == 0 && entry[name.size()] == '=';
}

bool isValidName(const char* name) { return name && *name && !std::strchr(name, '='); }

char* getVariable(Environment& environment, const char* name) {
  return *name ? environment.get(name) : nullptr;
}

char* getVariableSecurely(Environment& environment, const char* name) {
  return getauxval(AT_SECURE) ? nullptr : getVariable(environment, name);
}

int setVariable(Environment& environment, const char* name, const char* value, int overwrite) try {
  if (!isValidName(name)) return resultOf(EINVAL);
  environment.set(name, value ? value : "", overwrite != 0);
  return 0;
} catch (const std::bad_alloc&) {
  return resultOf(ENOMEM);
}

int unsetVariable(Environment& environment, const char* name) {
  if (!isValidName(name)) return resultOf(EINVAL);
  environment.unset(name);
  return 0;
}

int putVariable(Environment& environment, char* entry) try {
  if (!std::strchr(entry, '=')) return unsetVariable(environment, entry);
  environment.put(entry);
  return 0;
} catch (const std::bad_alloc&) {
  return resultOf(ENOMEM);
}

int clearVariables(Environment& environment) {
  environment.clear();
  return 0;
}

}  // namespace

Environment::Environment(std::mutex& mutex, const std::optional<std::vector<std::string>>& initial)
    : mutex_(mutex) {
  std::vector<char*>& array = arrays_.emplace_back();
  if (initial) {
    for (const std::string& entry : *initial) array.push_back(intern(entry));
  } else {
    for (char** entry = environ; entry && *entry; ++entry) array.push_back(intern(*entry));
  }
  array.push_back(nullptr);
  entries = array.data();
}

// Equal strings are kept once, so a variable that flips between values costs no more memory.
char* Environment::intern(std::string entry) {
  return const_cast<char*>(strings_.insert(std::move(entry)).first->c_str());
}

char* Environment::get(std::string_view name) const noexcept {
  for (char** slot = observe(entries); slot; ++slot) {
    char* entry = observe(*slot);
    if (!entry) break;
    if (defines(entry, name)) return entry + name.size() + 1;
  }
  return nullptr;
}

void Environment::store(std::string_view name, char* entry) {
  std::size_t count = 0;
  for (; entries && entries[count]; ++count) {
    if (defines(entries[count], name)) return publish(entries[count], entry);
  }
  if (entries != arrays_.back().data() || count + 2 > arrays_.back().size()) {
    std::vector<char*>& larger = arrays_.emplace_back(2 * count + 2, nullptr);
    std::copy_n(entries, count, larger.begin());
    publish(entries, larger.data());
  }
  publish(entries[count + 1], nullptr);
  publish(entries[count], entry);
}

void Environment::set(std::string_view name, std::string_view value, bool overwrite) {
  const std::lock_guard lock(mutex_);
  if (overwrite || !get(name)) store(name, intern(concat(name, "=", value)));
}

void Environment::put(char* entry) {
  const std::lock_guard lock(mutex_);
  store({entry, std::strcspn(entry, "=")}, entry);
}

void Environment::unset(std::string_view name) noexcept {
  const std::lock_guard lock(mutex_);
  for (char** slot = entries; slot && *slot;) {
    if (!defines(*slot, name)) {
      ++slot;
      continue;
    }
    for (char** later = slot; *later; ++later) publish(later[0], later[1]);
  }
}

void Environment::clear() noexcept {
  const std::lock_guard lock(mutex_);
  publish(entries, nullptr);
}

void addEnvironmentOverrides(OverrideTable& table, Environment& environment) {
  table.add({"environ", "_environ", "__environ"}, plain(&environment.entries));
  table.add({"getenv"}, withContext<getVariable>(environment));
  table.add({"secure_getenv", "__secure_getenv"}, withContext<getVariableSecurely>(environment));
  table.add({"setenv"}, withContext<setVariable>(environment));
  table.add({"unsetenv"}, withContext<unsetVariable>(environment));
  table.add({"putenv"}, withContext<putVariable>(environment));
  table.add({"clearenv"}, withContext<clearVariables>(environment));
}

}  // namespace pyplex::loader::detail
