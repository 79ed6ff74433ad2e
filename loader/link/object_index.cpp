#include "loader/link/object_index.h"

#include <algorithm>
#include <thread>

#include "loader/tls/unwind_guard.h"

namespace pyplex::loader::detail {

void ObjectIndex::publish(ObjectList objects) {
  auto sorted = std::make_unique<ObjectList>(objects);
  std::sort(sorted->begin(), sorted->end(), [](const LoadedObject* a, const LoadedObject* b) {
    return a->image.extent.start < b->image.extent.start;
  });
  std::vector<link_map*> maps;
  for (LoadedObject* object : objects) {
    if (object->mapped || object->path.empty()) maps.push_back(&object->publicEntry);
  }

  const std::lock_guard iterations(iterationLock_);
  if (objects.size() >= inLoadOrder_.size()) {
    added_ += objects.size() - inLoadOrder_.size();
  } else {
    removed_ += inLoadOrder_.size() - objects.size();
  }
  inLoadOrder_.swap(objects);
  showToDebuggers(debugRecord_, maps);
  published_.store(sorted.get());
  while (lookups_.load() != 0) std::this_thread::yield();
  byAddress_ = std::move(sorted);
}

LoadedObject* ObjectIndex::findByAddress(const void* pointer) const noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  LoadedObject* result = nullptr;
  ++lookups_;
  if (const ObjectList* sorted = published_.load()) {
    const auto found = std::partition_point(
        sorted->begin(), sorted->end(),
        [&](const LoadedObject* object) { return object->image.extent.end <= address; });
    if (found != sorted->end() && (*found)->image.extent.contains(address)) result = *found;
  }
  --lookups_;
  return result;
}

void ObjectIndex::forEach(const std::function<void(const LoadedObject&)>& visit) const noexcept {
  ++lookups_;
  if (const ObjectList* sorted = published_.load()) {
    for (const LoadedObject* object : *sorted) visit(*object);
  }
  --lookups_;
}

void ObjectIndex::addStandIn(std::uintptr_t address, std::uintptr_t original) {
  const std::lock_guard lock(tableMutex_);
  standIns_[address] = original;
}

void ObjectIndex::forgetStandIns() noexcept {
  const std::lock_guard lock(tableMutex_);
  standIns_.clear();
}

const void* ObjectIndex::originalOf(const void* address) const noexcept {
  const std::lock_guard lock(tableMutex_);
  const auto found = standIns_.find(reinterpret_cast<std::uintptr_t>(address));
  return found == standIns_.end() ? address : reinterpret_cast<const void*>(found->second);
}

int ObjectIndex::describe(const void* address, Dl_info* info, void** extra,
                          int request) const noexcept {
  LoadedObject* object = findByAddress(address);
  if (!object || object->host) {
    const void* original = object ? address : originalOf(address);
    const int found = dladdr1(original, info, extra, request);
    if (found && info->dli_saddr == original) info->dli_saddr = const_cast<void*>(address);
    object = findByAddress(original);
    if (found && object && request == RTLD_DL_LINKMAP) *extra = object->handle();
    return found;
  }
  const Image& image = object->image;
  const Elf64_Sym* symbol =
      object->symbols().findByAddress(reinterpret_cast<std::uintptr_t>(address) - image.bias);
  *info = {object->path.c_str(), reinterpret_cast<void*>(image.extent.start),
           symbol ? object->symbols().string(symbol->st_name) : nullptr,
           symbol ? reinterpret_cast<void*>(image.bias + symbol->st_value) : nullptr};
  if (request == RTLD_DL_SYMENT) *extra = const_cast<Elf64_Sym*>(symbol);
  if (request == RTLD_DL_LINKMAP) *extra = object->handle();
  return 1;
}

int ObjectIndex::iterate(int (*callback)(dl_phdr_info*, std::size_t, void*), void* data) {
  int result = 0;
  const auto report = [&](const Image& image, const std::string& path, const HostLibrary* host) {
    const Segments& segments = host ? host->shownSegments : image.segments;
    dl_phdr_info info = {
        .dlpi_addr = image.bias,
        .dlpi_name = path.c_str(),
        .dlpi_phdr = segments.data(),
        .dlpi_phnum = static_cast<Elf64_Half>(segments.size()),
        .dlpi_adds = added_,
        .dlpi_subs = removed_,
        .dlpi_tls_modid = image.tls ? image.tls->number() : 0,
        .dlpi_tls_data = image.tls ? image.tls->existingBlock() : nullptr,
    };
    result = callback(&info, sizeof info, data);
  };
  const auto reportAll = [&] {
    // By index, because a callback may load libraries.
    for (std::size_t i = 0; i < inLoadOrder_.size() && result == 0; ++i) {
      report(inLoadOrder_[i]->image, inLoadOrder_[i]->path, inLoadOrder_[i]->host);
    }
    // Unwinders have to get through the frames of our overrides.
    const HostLibrary& loader = HostLibrary::loader();
    if (result == 0) report(loader, loader.path, &loader);
  };
  iterationLock_.lock();
  callWithCleanup(reportAll, [this] { iterationLock_.unlock(); });
  iterationLock_.unlock();
  return result;
}

}  // namespace pyplex::loader::detail
