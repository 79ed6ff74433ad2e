// Unpacks a zip file. Weights are nearly always stored without compression, so those are copied
// and checksummed in pieces, which lets several cores share even one huge tensor.
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "base/parallel_for.h"
#include "runtime/archive/container.h"
#include "runtime/archive/format_error.h"
#include "runtime/archive/zip_reader.h"

namespace pyplex::archive {
namespace {

/// A range of the input: the whole of a compressed member, or a part of a stored one.
struct Piece {
  const ZipEntry* entry;
  std::uint64_t begin;
  std::uint64_t end;
  std::uint64_t target;
  uLong crc = 0;

  std::uint64_t unpackedSize() const { return entry->isStored ? end - begin : entry->size; }
};

constexpr std::uint64_t kNoDestination = UINT64_MAX;

[[noreturn]] void throwImpossibleSize(const ZipEntry& entry) {
  throw FormatError("is corrupt: " + inQuotes(entry.path) + " has an impossible size");
}

/// Splits the stored members, so that no piece of one is larger than a job.
std::vector<Piece> split(const std::vector<Piece>& members) {
  std::vector<Piece> pieces;
  for (const Piece& member : members) {
    const std::uint64_t step = member.entry->isStored ? kJobSize : member.end - member.begin;
    for (std::uint64_t at = member.begin; at < member.end; at += step) {
      pieces.push_back(
          {member.entry, at, std::min(member.end, at + step), member.target + (at - member.begin)});
    }
  }
  return pieces;
}

/// Groups neighbours into jobs. Job i has the pieces from result[i] up to result[i + 1].
std::vector<std::size_t> group(const std::vector<Piece>& pieces) {
  std::vector<std::size_t> starts;
  std::uint64_t filled = kJobSize;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (filled >= kJobSize) {
      starts.push_back(i);
      filled = 0;
    }
    filled += pieces[i].unpackedSize();
  }
  starts.push_back(pieces.size());
  return starts;
}

void checkStoredSums(const std::vector<Piece>& pieces) {
  for (auto piece = pieces.begin(); piece != pieces.end();) {
    const ZipEntry& entry = *piece->entry;
    uLong crc = piece->crc;
    for (++piece; piece != pieces.end() && piece->entry == &entry; ++piece) {
      crc = crc32_combine(crc, piece->crc, static_cast<z_off_t>(piece->unpackedSize()));
    }
    if (entry.isStored && entry.hasChecksum() && crc != entry.crc) throwChecksumMismatch(entry);
  }
}

class ZipContainer final : public Container {
 public:
  ZipContainer(const Input& input, const MemoryBudget& budget)
      : input_(input), budget_(budget), entries_(reader(0).entries()) {
    for (const ZipEntry& entry : entries_) members_.push_back({entry.path, entry.size});
  }

  const std::vector<Member>& members() const override { return members_; }

  void extract(const std::vector<Destination>& destinations, MemoryFile& out) override {
    std::vector<Piece> pieces = split(locate(destinations));
    const std::vector<std::size_t> starts = group(pieces);
    base::parallelFor(starts.size() - 1, workersFor(out.size()),
                      [&](std::size_t job, std::size_t worker) {
                        for (std::size_t i = starts[job]; i < starts[job + 1]; ++i) {
                          if (pieces[i].entry->isStored) {
                            copy(pieces[i], worker, out);
                          } else {
                            decompress(pieces[i], worker, out);
                          }
                        }
                        input_.release(pieces[starts[job]].begin, pieces[starts[job + 1] - 1].end);
                      });
    checkStoredSums(pieces);
  }

 private:
  ZipReader& reader(std::size_t worker) {
    if (!readers_[worker]) readers_[worker].emplace(input_, budget_);
    return *readers_[worker];
  }

  /// One piece for each member with a destination and some bytes, in the input's order.
  std::vector<Piece> locate(const std::vector<Destination>& destinations) {
    std::vector<std::uint64_t> targets(entries_.size(), kNoDestination);
    for (const Destination& destination : destinations)
      targets[destination.member] = destination.offset;

    // Members with no destination are checked too: a damaged name may be why they have none.
    std::vector<Piece> pieces;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const ZipEntry& entry = entries_[i];
      if (entry.isStored && entry.size != entry.packedSize) throwImpossibleSize(entry);
      if (entry.size == 0) {
        if (entry.hasChecksum()) throwChecksumMismatch(entry);
        continue;
      }
      if (entry.packedSize == 0 || entry.packedSize > input_.size()) throwImpossibleSize(entry);
      const std::uint64_t begin = reader(0).dataOffset(entry);
      if (entry.packedSize > input_.size() - begin) throwImpossibleSize(entry);
      pieces.push_back({&entry, begin, begin + entry.packedSize, targets[i]});
    }

    std::sort(pieces.begin(), pieces.end(),
              [](const Piece& a, const Piece& b) { return a.begin < b.begin; });
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const std::uint64_t previousEnd = i == 0 ? 0 : pieces[i - 1].end;
      if (pieces[i].begin < previousEnd) {
        throw FormatError("is corrupt: " + inQuotes(pieces[i].entry->path) + " overlaps " +
                          inQuotes(pieces[i - 1].entry->path));
      }
      checkName(pieces[i], previousEnd);
    }
    std::erase_if(pieces, [](const Piece& piece) { return piece.target == kNoDestination; });
    return pieces;
  }

  /// No checksum covers a member's name, but the header just before its bytes repeats it.
  void checkName(const Piece& piece, std::uint64_t previousEnd) const {
    constexpr std::uint64_t kMaxNameAndExtraLength = 2 * 0xffff;
    std::string header(std::min(piece.begin - previousEnd, kMaxNameAndExtraLength), '\0');
    input_.read(piece.begin - header.size(), header.data(), header.size());
    const std::string& path = piece.entry->path;
    if (!::memmem(header.data(), header.size(), path.data(), path.size())) {
      throw FormatError("is corrupt: the name " + inQuotes(path) +
                        " does not match its member's header");
    }
  }

  void copy(Piece& piece, std::size_t worker, MemoryFile& out) {
    std::string& block = blocks_[worker];
    block.resize(kBlockSize);
    for (std::uint64_t at = piece.begin; at < piece.end; at += kBlockSize) {
      const std::size_t size = std::min<std::uint64_t>(kBlockSize, piece.end - at);
      input_.read(at, block.data(), size);
      input_.release(piece.begin, at + size);
      if (piece.entry->hasChecksum()) {
        piece.crc = crc32_z(piece.crc, reinterpret_cast<const Bytef*>(block.data()), size);
      }
      out.write(piece.target + (at - piece.begin), {block.data(), size});
    }
  }

  void decompress(const Piece& piece, std::size_t worker, MemoryFile& out) {
    ZipReader& zip = reader(worker);
    std::uint64_t target = piece.target;
    std::uint64_t released = piece.begin;
    zip.unpack(*piece.entry, [&](std::string_view block) {
      out.write(target, block);
      target += block.size();
      if (zip.position() >= released + kBlockSize) {
        input_.release(released, zip.position());
        released = zip.position();
      }
    });
  }

  Input input_;
  MemoryBudget budget_;
  // Indexed by worker, so that no two threads share a reader or a buffer.
  std::array<std::optional<ZipReader>, kMaxWorkers> readers_;
  std::array<std::string, kMaxWorkers> blocks_;
  std::vector<ZipEntry> entries_;
  std::vector<Member> members_;
};

}  // namespace

std::unique_ptr<Container> openZip(const Input& input, const MemoryBudget& budget) {
  return std::make_unique<ZipContainer>(input, budget);
}

}  // namespace pyplex::archive
