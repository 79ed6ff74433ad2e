// A key's slot has a generation, which counts its creations and deletions. Each thread's value
// records the generation that it was set in, so a reused key reads as null in every thread.
#include "loader/tls/keys.h"

#include <cerrno>
#include <climits>
#include <new>

#include "loader/support/errors.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

// Smaller keys are glibc's. A process-wide library may hand one of those to loaded code.
constexpr pthread_key_t kFirstKey = 0x10000;
constexpr std::size_t kChunkSize = 256;
constexpr std::size_t kMaxChunks = 4096;

struct Slot {
  // Odd while the key exists. Relaxed will do: a key's creation happens before its use.
  std::atomic<std::uint64_t> generation{0};
  void (*destructor)(void*) = nullptr;
  DestructorGate* gate = nullptr;
  std::size_t nextFree = 0;
};

constexpr std::size_t kNoSlot = SIZE_MAX;

// Chunks never move, so readers take no lock. Writers hold the process mutex.
std::atomic<Slot*> chunks[kMaxChunks];
std::size_t slotCount = 0;
std::size_t firstFree = kNoSlot;

Slot& slotAt(std::size_t index) {
  return chunks[index / kChunkSize].load(std::memory_order_acquire)[index % kChunkSize];
}

Slot* findLiveSlot(std::size_t index) {
  if (index >= kMaxChunks * kChunkSize ||
      !chunks[index / kChunkSize].load(std::memory_order_acquire)) {
    return nullptr;
  }
  Slot& slot = slotAt(index);
  return slot.generation.load(std::memory_order_relaxed) % 2 == 1 ? &slot : nullptr;
}

void freeSlot(std::size_t index) {
  Slot& slot = slotAt(index);
  slot.generation.fetch_add(1, std::memory_order_relaxed);
  slot.nextFree = std::exchange(firstFree, index);
}

// Returns whether it called a destructor.
bool destroyValue(ThreadState& thread, std::size_t index) {
  const ThreadState::KeyValue held = std::exchange(thread.keyValues[index], {});
  if (!held.value) return false;
  std::unique_lock lock(processMutex());
  const Slot& slot = slotAt(index);
  if (slot.generation.load(std::memory_order_relaxed) != held.generation) return false;
  const auto destructor = slot.destructor;
  DestructorGate* gate = slot.gate;
  lock.unlock();
  if (!destructor) {
    thread.keyValues[index] = held;  // other destructors may still read it
    return false;
  }
  runDestructor({destructor, held.value, gate, nullptr});
  return true;
}

}  // namespace

int createKey(DestructorGate& gate, pthread_key_t* key, void (*destructor)(void*)) noexcept {
  const std::lock_guard lock(processMutex());
  std::size_t index = firstFree;
  if (index != kNoSlot) {
    firstFree = slotAt(index).nextFree;
  } else {
    if (slotCount == kMaxChunks * kChunkSize) return EAGAIN;
    if (slotCount % kChunkSize == 0) {
      Slot* chunk = new (std::nothrow) Slot[kChunkSize];
      if (!chunk) return ENOMEM;
      chunks[slotCount / kChunkSize].store(chunk, std::memory_order_release);
    }
    index = slotCount++;
  }
  Slot& slot = slotAt(index);
  slot.destructor = destructor;
  slot.gate = &gate;
  slot.generation.fetch_add(1, std::memory_order_relaxed);
  *key = static_cast<pthread_key_t>(kFirstKey + index);
  return 0;
}

int deleteKey(pthread_key_t key) noexcept {
  // Libraries delete keys that they never created, which read 0. That one belongs to the host.
  if (key < kFirstKey) return EINVAL;
  const std::lock_guard lock(processMutex());
  if (!findLiveSlot(key - kFirstKey)) return EINVAL;
  freeSlot(key - kFirstKey);
  return 0;
}

void deleteKeysOf(const DestructorGate& gate) noexcept {
  const std::lock_guard lock(processMutex());
  for (std::size_t i = 0; i < slotCount; ++i) {
    if (findLiveSlot(i) && slotAt(i).gate == &gate) freeSlot(i);
  }
}

void* getKeyValue(pthread_key_t key) noexcept {
  if (key < kFirstKey) return pthread_getspecific(key);
  const std::size_t index = key - kFirstKey;
  const ThreadState* thread = pyplexThread.state;
  if (!thread || index >= thread->keyValues.size()) return nullptr;
  const ThreadState::KeyValue& held = thread->keyValues[index];
  const bool current = held.generation == slotAt(index).generation.load(std::memory_order_relaxed);
  return current ? held.value : nullptr;
}

int setKeyValue(pthread_key_t key, const void* value) noexcept try {
  if (key < kFirstKey) return pthread_setspecific(key, value);
  const std::size_t index = key - kFirstKey;
  const Slot* slot = findLiveSlot(index);
  if (!slot) return EINVAL;
  // CPython aborts if this fails.
  retryOnOutOfMemory([&] {
    auto& values = currentThread().keyValues;
    if (index >= values.size()) values.resize(index + 1);
    values[index] = {slot->generation.load(std::memory_order_relaxed), const_cast<void*>(value)};
  });
  return 0;
} catch (const std::bad_alloc&) {
  return ENOMEM;
}

void runKeyDestructors(ThreadState& thread) {
  bool again = true;
  for (int round = 0; again && round < PTHREAD_DESTRUCTOR_ITERATIONS; ++round) {
    again = false;
    for (std::size_t i = 0; i < thread.keyValues.size(); ++i) again |= destroyValue(thread, i);
  }
  // A value that keeps coming back is dropped, as POSIX allows.
  if (again) thread.keyValues.clear();
}

void forgetKeyDestructors(AddressRange code) {
  const std::lock_guard lock(processMutex());
  for (std::size_t i = 0; i < slotCount; ++i) {
    Slot& slot = slotAt(i);
    if (code.contains(slot.destructor)) slot.destructor = nullptr;
  }
}

}  // namespace pyplex::loader::detail
