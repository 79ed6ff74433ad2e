#include "runtime/archive/zstd_stream.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <memory>
#include <new>
#include <string>

#include "runtime/archive/format_error.h"
#include "runtime/archive/formats.h"

namespace pyplex::archive {
namespace {

using Decoder = std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)>;

Decoder makeDecoder() {
  Decoder decoder(ZSTD_createDCtx(), &ZSTD_freeDCtx);
  if (!decoder) throw std::bad_alloc();
  // Accept `zstd --long=31`. A window takes memory only as it fills, which the budget counts.
  ZSTD_DCtx_setParameter(decoder.get(), ZSTD_d_windowLogMax,
                         ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  return decoder;
}

void checkDeclaredSize(const Input& input, const MemoryBudget& budget) {
  const std::string head = input.head(kHeadSize);
  const auto size = ZSTD_getFrameContentSize(head.data(), head.size());
  if (size != ZSTD_CONTENTSIZE_UNKNOWN && size != ZSTD_CONTENTSIZE_ERROR) budget.check(size);
}

std::size_t checked(std::size_t result) {
  if (!ZSTD_isError(result)) return result;
  if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  throw FormatError(std::string("is corrupt: zstd says: ") + ZSTD_getErrorName(result));
}

void append(MemoryFile& file, std::string_view bytes, const MemoryBudget& budget,
            std::uint64_t window) {
  const std::uint64_t offset = file.size();
  budget.check(offset + bytes.size(), std::min(offset + bytes.size(), window));
  file.resize(offset + bytes.size());
  file.write(offset, bytes);
  if (offset < kHeadSize && file.size() >= kHeadSize) requireZip(file.read(0, kHeadSize));
}

}  // namespace

MemoryFile decompressZip(const Input& input, const MemoryBudget& budget) {
  checkDeclaredSize(input, budget);
  const Decoder decoder = makeDecoder();
  MemoryFile file("scratch");
  std::string packed(kBlockSize, '\0');
  std::string unpacked(kBlockSize, '\0');

  bool isMidFrame = false;
  for (std::uint64_t offset = 0; offset < input.size(); offset += kBlockSize) {
    ZSTD_inBuffer in{packed.data(), std::min<std::size_t>(kBlockSize, input.size() - offset), 0};
    input.read(offset, packed.data(), in.size);
    // zstd keeps back a frame's last byte until it has handed over all of the frame's output.
    while (in.pos < in.size) {
      ZSTD_outBuffer out{unpacked.data(), unpacked.size(), 0};
      isMidFrame = checked(ZSTD_decompressStream(decoder.get(), &out, &in)) != 0;
      append(file, {unpacked.data(), out.pos}, budget, ZSTD_sizeof_DCtx(decoder.get()));
    }
  }
  if (isMidFrame) throw FormatError("is truncated: its zstd stream stops short");
  if (file.size() < kHeadSize) requireZip(file.read(0, file.size()));
  return file;
}

}  // namespace pyplex::archive
