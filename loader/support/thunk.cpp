#include "loader/support/thunk.h"

#include <sys/mman.h>

#include <vector>

#include "loader/support/errors.h"
#include "loader/support/locks.h"
#include "loader/support/mapping.h"

namespace pyplex::loader::detail {
namespace {

// A chunk is this many bytes of code, then as many of records. It is a multiple of every page size.
constexpr std::size_t kHalfChunk = 64 * 1024;
// Thunks can take all the protection that the CPU has, since each starts with a BTI landing pad.
constexpr std::uint32_t kEveryFeature = UINT32_MAX;
static_assert(sizeof(Thunk::Record) == kThunkSize);

// The code comes from a file, since a policy such as systemd's MemoryDenyWriteExecute lets no page
// become executable that has been writable.
void mapCode(std::uintptr_t address) {
  std::vector<std::byte> code(kHalfChunk);
  for (std::size_t at = 0; at < kHalfChunk; at += kThunkSize)
    kArch.writeThunk(&code[at], kHalfChunk);
  const base::FileDescriptor file(memfd_create("pyplex-thunks", MFD_CLOEXEC));
  if (!file || write(file.get(), code.data(), code.size()) != std::ssize(code)) {
    throwSystemError("cannot create a memory file for the loader's code");
  }
  const int protection = PROT_READ | PROT_EXEC | kArch.codeProtection(kEveryFeature);
  mapFixed(address, kHalfChunk, protection, file.get(), 0);
}

struct Pool {
  void grow() {
    Mapping chunk = Mapping::anonymous(2 * kHalfChunk, PROT_READ | PROT_WRITE, systemPageSize());
    mapCode(chunk.start());
    auto* code = reinterpret_cast<std::byte*>(chunk.start());
    chunks.push_back(std::move(chunk));
    for (std::size_t at = 0; at < kHalfChunk; at += kThunkSize) {
      giveBack(reinterpret_cast<Thunk::Record*>(code + kHalfChunk + at));
    }
  }

  void giveBack(Thunk::Record* record) {
    *record = {nullptr, nullptr, nullptr, std::exchange(firstFree, record)};
  }

  std::vector<Mapping> chunks;
  Thunk::Record* firstFree = nullptr;
};

}  // namespace

Thunk::Thunk(Handler handler, void* context)
    : Thunk({pyplexCallEntry, reinterpret_cast<void (*)()>(handler), context, nullptr}) {}

Thunk::Thunk(Resolver resolver, void* context)
    : Thunk({pyplexLazyEntry, reinterpret_cast<void (*)()>(resolver), context, nullptr}) {}

Thunk::Thunk(Direct target, void* context) : Thunk({nullptr, target, context, nullptr}) {}

Thunk::Thunk(const Record& contents) {
  Pool& pool = immortal<Pool>();
  const std::lock_guard lock(processMutex());
  if (!pool.firstFree) pool.grow();
  record_ = std::exchange(pool.firstFree, pool.firstFree->nextFree);
  *record_ = contents;
}

Thunk::~Thunk() {
  if (!record_) return;
  const std::lock_guard lock(processMutex());
  immortal<Pool>().giveBack(record_);
}

std::uintptr_t Thunk::address() const {
  return reinterpret_cast<std::uintptr_t>(record_) - kHalfChunk +
         (record_->entry ? 0 : kArch.directThunkOffset);
}

}  // namespace pyplex::loader::detail
