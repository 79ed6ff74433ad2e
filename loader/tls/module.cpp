#include "loader/tls/module.h"

#include <algorithm>
#include <cerrno>

#include "loader/arch/arch.h"
#include "loader/support/errors.h"
#include "loader/support/locks.h"
#include "loader/tls/thread_state.h"

extern "C" void* __tls_get_addr(const pyplex::loader::detail::TlsIndex* index);

namespace pyplex::loader::detail {
namespace {

// Guarded by the process mutex.
struct Registry {
  // Null once unloaded. Number 0 stands for undefined weak symbols.
  std::vector<TlsModule*> modules{nullptr};
  std::uint64_t unloads = 0;
};

// Otherwise a thread that loads and unloads in a loop would keep a block from every turn.
void freeBlocksOfUnloadedModules(ThreadState& thread, const Registry& registry) {
  if (std::exchange(thread.unloadsSeen, registry.unloads) == registry.unloads) return;
  std::erase_if(thread.ownedBlocks, [&](const ThreadState::OwnedBlock& block) {
    if (registry.modules[block.module]) return false;
    thread.blocks[block.module] = nullptr;
    return true;
  });
}

void* allocateBlock(ThreadState& thread, std::size_t number, const TlsTemplate& contents) {
  void* memory = nullptr;
  const std::size_t alignment = std::max(contents.alignment, alignof(std::max_align_t));
  if (posix_memalign(&memory, alignment, contents.size) != 0) throw std::bad_alloc();
  thread.ownedBlocks.push_back({number, {memory, std::free}});
  auto* bytes = static_cast<std::byte*>(memory);
  std::fill(std::copy(contents.image.begin(), contents.image.end(), bytes), bytes + contents.size,
            std::byte{0});
  return memory;
}

}  // namespace

TlsModule::TlsModule(const TlsTemplate& contents) : contents_(contents) {
  // A TLS descriptor holds its offset in 32 bits.
  if (contents.size > INT32_MAX || contents.alignment > INT32_MAX) {
    throwFileError("its thread-local variables take more than 2 GiB");
  }
  assignNumber();
}

TlsModule::TlsModule(std::size_t glibcModule) : glibcModule_(glibcModule) { assignNumber(); }

void TlsModule::assignNumber() {
  Registry& registry = immortal<Registry>();
  const std::lock_guard lock(processMutex());
  number_ = registry.modules.size();
  registry.modules.push_back(this);
}

TlsModule::~TlsModule() {
  Registry& registry = immortal<Registry>();
  const std::lock_guard lock(processMutex());
  registry.modules[number_] = nullptr;
  ++registry.unloads;
}

void* TlsModule::address(std::uintptr_t offset) const {
  const TlsIndex index = {number_, offset};
  return pyplexTlsGetAddr(&index);
}

void* TlsModule::existingBlock() const {
  return number_ < pyplexThread.blockCount ? pyplexThread.blocks[number_] : nullptr;
}

std::intptr_t TlsModule::makeStatic() {
  std::unique_lock lock(processMutex());
  if (staticBlock_) return staticBlock_->offset();
  lock.unlock();
  StaticBlock block = StaticBlock::reserve(contents_);
  lock.lock();
  const bool tooLate = hasDynamicBlocks_;
  if (!tooLate) staticBlock_.emplace(std::move(block));
  lock.unlock();
  if (tooLate) {
    throwFileError(
        "it needs initial-exec access to thread-local variables that are already in use");
  }
  return staticBlock_->offset();
}

std::map<std::uint64_t, std::intptr_t> TlsModule::makeStatic(
    std::span<const TlsVariable> variables) {
  std::map<std::uint64_t, std::intptr_t> places;
  std::vector<std::byte> image;
  std::size_t strictest = 1;
  for (const auto& [offset, size] : variables) {
    if (offset > contents_.size || size > contents_.size - offset) {
      throwDamaged("a thread-local variable lies outside its segment");
    }
    // ELF records no alignment for a variable, so it keeps whatever its offset happens to have.
    const std::uint64_t bits = offset | contents_.alignment;
    const std::size_t alignment = size == 1 ? 1 : bits & -bits;
    strictest = std::max(strictest, alignment);
    const std::size_t start = alignUp(image.size(), alignment);
    image.resize(start + size);
    for (std::size_t i = 0; i < size && offset + i < contents_.image.size(); ++i) {
      image[start + i] = contents_.image[offset + i];
    }
    places[offset] = static_cast<std::intptr_t>(start);
  }
  staticVariables_.emplace(StaticBlock::reserve({image, image.size(), strictest}));
  for (auto& place : places) place.second += staticVariables_->offset();
  return places;
}

void TlsModule::closeLater() noexcept {
  if (staticBlock_) staticBlock_->closeLater();
  if (staticVariables_) staticVariables_->closeLater();
}

void* TlsModule::createBlock(std::size_t number) {
  ThreadState& thread = currentThread();
  if (number >= thread.blocks.size()) {
    thread.blocks.resize(number + 1);
    pyplexThread.blocks = thread.blocks.data();
    pyplexThread.blockCount = thread.blocks.size();
  }

  Registry& registry = immortal<Registry>();
  std::unique_lock lock(processMutex());
  freeBlocksOfUnloadedModules(thread, registry);
  TlsModule* module = number < registry.modules.size() ? registry.modules[number] : nullptr;
  if (!module) fatal("a thread-local variable of an unloaded library was used");
  if (module->staticBlock_) {
    const std::uintptr_t block = kArch.threadPointer() + module->staticBlock_->offset();
    return thread.blocks[number] = reinterpret_cast<void*>(block);
  }
  module->hasDynamicBlocks_ = true;
  lock.unlock();

  const TlsIndex inGlibc = {module->glibcModule_, 0};
  return thread.blocks[number] = inGlibc.module != 0
                                     ? __tls_get_addr(&inGlibc)
                                     : allocateBlock(thread, number, module->contents_);
}

void* pyplexTlsSlowPath(std::uintptr_t module, std::uintptr_t offset) noexcept try {
  if (module == 0) return reinterpret_cast<void*>(offset);
  const int callersErrno = errno;  // to the caller, this is a plain read of a variable
  void* block = retryOnOutOfMemory([module] { return TlsModule::createBlock(module); });
  errno = callersErrno;
  return static_cast<std::byte*>(block) + static_cast<std::intptr_t>(offset);
} catch (const std::bad_alloc&) {
  fatal("out of memory for thread-local variables");
}

}  // namespace pyplex::loader::detail
