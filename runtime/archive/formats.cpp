#include "runtime/archive/formats.h"

#include <string>

#include "runtime/archive/format_error.h"

namespace pyplex::archive {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  const char* complaint;
};

constexpr const char* kWebPage = "is a web page, not a model: its download probably failed";

// What people pass by mistake. The first match wins.
constexpr Signature kSignatures[] = {
    {0, "version https://git-lfs",
     "is a Git LFS pointer, not the model itself: fetch that with `git lfs pull`"},
    {0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", kTorchSave},
    {4, "PTMF", "is TorchScript in the flatbuffer format: save it with torch.jit.save instead"},
    {4, "ET12", "is an ExecuTorch program, not a torch.package"},
    {4, "TFL3", "is a TensorFlow Lite model, not a torch.package"},
    {0, "GGUF", "is a GGUF file, not a torch.package: it holds weights but no code"},
    {0, "\x89HDF", "is an HDF5 file, not a torch.package"},
    {0, "\x93NUMPY", "is a numpy array, not a model"},
    {2, "\x12\x07pytorch", "is an ONNX model, not a torch.package"},
    {0, "\x1f\x8b", "is compressed with gzip: decompress it, or use zstd"},
    {0, "\xfd\x37zXZ", "is compressed with xz: decompress it, or use zstd"},
    {0, "BZh", "is compressed with bzip2: decompress it, or use zstd"},
    {257, "ustar", "is a tar archive: unpack it, and load the model inside"},
    {0, "<!DOCTYPE", kWebPage},
    {0, "<!doctype", kWebPage},
    {0, "<html", kWebPage},
    {0, "<?xml", kWebPage},
    // A 64-bit length, far below 4 GiB, and then JSON.
    {4, "\0\0\0\0{"sv, "is a safetensors file, not a torch.package: it holds weights but no code"},
};

}  // namespace

bool isZstd(std::string_view head) {
  // pzstd starts its output with a skippable frame.
  const bool isSkippable =
      head.size() >= 4 && (head[0] & 0xf0) == 0x50 && head.substr(1, 3) == "\x2a\x4d\x18";
  return head.starts_with("\x28\xb5\x2f\xfd") || isSkippable;
}

bool isPickle(std::string_view head) {
  return head.size() >= 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
}

void requireZip(std::string_view head) {
  constexpr std::string_view kFirstMember = "PK\x03\x04";
  constexpr std::string_view kNoMembers = "PK\x05\x06";
  if (head.empty()) throw FormatError("is empty");
  if (head.starts_with(kFirstMember) || head.starts_with(kNoMembers)) return;
  if (kFirstMember.starts_with(head)) throw FormatError("is truncated");

  for (const Signature& signature : kSignatures) {
    if (head.size() > signature.offset &&
        head.substr(signature.offset).starts_with(signature.magic)) {
      throw FormatError(std::string(signature.complaint) + kSeeDocs);
    }
  }
  if (isPickle(head)) {
    throw FormatError(std::string("is a plain pickle, not a torch.package") + kSeeDocs);
  }
  throw FormatError(
      std::string("is corrupt, or is not a torch.package, a TorchScript file or a .pt2 "
                  "export: it does not start as a zip file does") +
      kSeeDocs);
}

}  // namespace pyplex::archive
