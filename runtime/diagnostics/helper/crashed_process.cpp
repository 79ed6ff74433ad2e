#include "runtime/diagnostics/helper/crashed_process.h"

#include <sys/socket.h>

#include <algorithm>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstring>
#include <memory>

#include "runtime/diagnostics/helper_protocol.h"

namespace pyplex::crash {

using detail::kMemoryBlockSize;

CrashedProcess::CrashedProcess(int socket, int maps) : socket_(socket) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(maps, "r"), std::fclose);
  char line[2 * PATH_MAX];
  while (file && std::fgets(line, sizeof line, file.get()) != nullptr) {
    line[std::strcspn(line, "\n")] = '\0';
    CodeMapping mapping;
    char rights[5] = {};
    int pathAt = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them
    std::sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %n", &mapping.start,
                &mapping.end, rights, &mapping.offset, &pathAt);
    if (pathAt == 0 || rights[2] != 'x') continue;
    mapping.path = line + pathAt;
    code_.push_back(std::move(mapping));
  }
}

const std::string& CrashedProcess::block(std::uint64_t address) {
  const auto [entry, isNew] = blocks_.try_emplace(address);
  std::string& bytes = entry->second;
  if (isNew && send(socket_, &address, sizeof address, MSG_NOSIGNAL) > 0) {
    bytes.resize(kMemoryBlockSize);
    if (recv(socket_, bytes.data(), bytes.size(), 0) != kMemoryBlockSize) bytes.clear();
  }
  return bytes;
}

bool CrashedProcess::read(std::uint64_t address, void* out, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const std::size_t offset = (address + done) % kMemoryBlockSize;
    const std::string& bytes = block(address + done - offset);
    if (bytes.empty()) return false;
    done += bytes.copy(static_cast<char*>(out) + done, size - done, offset);
  }
  return true;
}

const CodeMapping* CrashedProcess::findCode(std::uint64_t address) const {
  const auto found = std::partition_point(
      code_.begin(), code_.end(), [&](const CodeMapping& each) { return each.end <= address; });
  return found != code_.end() && found->start <= address ? &*found : nullptr;
}

}  // namespace pyplex::crash
