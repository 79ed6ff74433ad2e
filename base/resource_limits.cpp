#include "base/resource_limits.h"

#include <dirent.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <memory>
#include <stdexcept>

#include "base/cgroup.h"
#include "base/kernel_files.h"

namespace pyplex::base {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;
/// The first interpreter also pays for what the process loads once, so a second one decides.
constexpr std::size_t kMaxSamples = 2;

std::uint64_t countMappings() {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> maps(std::fopen("/proc/self/maps", "re"),
                                                         close);
  std::uint64_t lines = 0;
  std::array<char, 16384> text{};
  for (std::size_t size = text.size(); maps && size == text.size();) {
    size = std::fread(text.data(), 1, text.size(), maps.get());
    lines += std::count(text.data(), text.data() + size, '\n');
  }
  return lines;
}

std::uint64_t countDescriptors() {
  const auto close = [](DIR* folder) { closedir(folder); };
  const std::unique_ptr<DIR, decltype(close)> folder(opendir("/proc/self/fd"), close);
  std::uint64_t count = 0;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (entry->d_name[0] != '.') ++count;
  }
  return count;
}

std::optional<std::uint64_t> numberIn(const std::string& path) {
  return numberAfter(readKernelFile(path));
}

std::optional<std::uint64_t> softLimit(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

const char* unitOf(std::uint64_t Resources::*resource) {
  if (resource == &Resources::mappings) return "memory mappings";
  return resource == &Resources::threads ? "threads" : "file descriptors";
}

}  // namespace

Resources resourcesInUse() {
  const std::string status = readKernelFile("/proc/self/status");
  return {.mappings = countMappings(),
          .threads = numberAfter(status, "Threads:").value_or(0),
          .descriptors = countDescriptors(),
          .memory = numberAfter(status, "RssAnon:").value_or(0) << 10};
}

Resources growth(const Resources& before, const Resources& after) {
  Resources grown;
  for (const auto each :
       {&Resources::mappings, &Resources::threads, &Resources::descriptors, &Resources::memory}) {
    grown.*each = after.*each - std::min(before.*each, after.*each);
  }
  return grown;
}

Resources typicalInterpreter(bool withTorch, std::size_t computeThreads) {
  if (!withTorch) return {.mappings = 10, .threads = 1, .memory = 4 * kMiB};
  // A thread's stack and its guard are two mappings.
  return {.mappings = 470 + 2 * computeThreads, .threads = computeThreads, .memory = 150 * kMiB};
}

std::size_t Limit::fits(const Resources& each) const {
  return each.*resource == 0 ? SIZE_MAX : (value - std::min(value, used)) / each.*resource;
}

std::string Limit::remedy(const Resources& each, std::size_t count) const {
  const std::uint64_t needed = count * each.*resource;
  if (resource == &Resources::memory) {
    return "They need about " + std::to_string(needed / kMiB) + " MiB of memory, and " +
           std::to_string((value - std::min(value, used)) / kMiB) +
           " MiB is available to this process: start fewer, or give it more.";
  }
  // Models and their libraries come on top.
  const std::uint64_t advised = std::bit_ceil(used + needed + needed / 2);
  return "They bring the " + std::string(unitOf(resource)) + " to about " +
         std::to_string(used + needed) + ", and " + name + " is " + std::to_string(value) +
         ": raise it with " + command + std::to_string(advised) + ".";
}

std::vector<Limit> currentLimits() {
  const Resources used = resourcesInUse();
  std::vector<Limit> limits;
  const auto add = [&](const char* name, std::uint64_t Resources::*resource,
                       std::optional<std::uint64_t> value, const char* command) {
    if (value) limits.push_back({name, resource, *value, used.*resource, command});
  };
  add("vm.max_map_count", &Resources::mappings, numberIn("/proc/sys/vm/max_map_count"),
      "sysctl -w vm.max_map_count=");
  add("kernel.threads-max", &Resources::threads, numberIn("/proc/sys/kernel/threads-max"),
      "sysctl -w kernel.threads-max=");
  add("kernel.pid_max", &Resources::threads, numberIn("/proc/sys/kernel/pid_max"),
      "sysctl -w kernel.pid_max=");
  // The kernel does not hold root to this one.
  if (getuid() != 0) add("ulimit -u", &Resources::threads, softLimit(RLIMIT_NPROC), "ulimit -u ");
  for (const std::string& folder : cgroupFolders("pids")) {
    if (const auto max = numberIn(folder + "/pids.max")) {
      limits.push_back({folder + "/pids.max", &Resources::threads, *max,
                        numberIn(folder + "/pids.current").value_or(used.threads),
                        "docker's --pids-limit, or systemd's TasksMax="});
    }
  }
  add("ulimit -n", &Resources::descriptors, softLimit(RLIMIT_NOFILE), "ulimit -n ");
  add("memory", &Resources::memory, used.memory + availableMemory(), "");
  return limits;
}

std::size_t interpretersThatFit(const std::vector<Limit>& limits, const Resources& each) {
  std::size_t fewest = SIZE_MAX;
  for (const Limit& limit : limits) fewest = std::min(fewest, limit.fits(each));
  return fewest;
}

std::string remediesFor(const std::vector<Limit>& limits, const Resources& each,
                        std::size_t count) {
  std::string text;
  for (const Limit& limit : limits) {
    if (limit.fits(each) >= count) continue;
    if (!text.empty()) text += ' ';
    text += limit.remedy(each, count);
  }
  return text;
}

void requireAddressSpace(std::size_t count) {
  // Beside its stack, each maps a segment of its heap, twice over while it aligns it. Its libraries
  // and its thread's malloc arena count only as address space.
  const auto require = [count](int resource, const char* key, std::uint64_t each,
                               const char* name) {
    const std::optional<std::uint64_t> limit = softLimit(resource);
    if (!limit) return;
    const std::uint64_t used = numberAfter(readKernelFile("/proc/self/status"), key).value_or(0)
                               << 10;
    const std::uint64_t needed = used + count * (each + softLimit(RLIMIT_STACK).value_or(8 * kMiB));
    if (needed <= *limit) return;
    throw std::runtime_error("there is too little memory: " + std::string(name) + " is " +
                             std::to_string(*limit >> 10) + ", and must be at least " +
                             std::to_string(needed >> 10));
  };
  require(RLIMIT_AS, "VmSize:", 240 * kMiB, "ulimit -v");
  require(RLIMIT_DATA, "VmData:", 80 * kMiB, "ulimit -d");
}

RoomCheck::RoomCheck(std::size_t count, std::size_t computeThreads)
    : count_(count), computeThreads_(computeThreads) {
  if (count <= kMaxSamples) return;
  limits_ = currentLimits();
  // About one with torch, transformers and the scientific libraries.
  const Resources large{
      .mappings = 2500, .threads = 4 * computeThreads, .descriptors = 16, .memory = 500 * kMiB};
  wantsSample_ = interpretersThatFit(limits_, large) < count;
  if (wantsSample_) before_ = resourcesInUse();
}

void RoomCheck::measure() {
  const Resources now = resourcesInUse();
  Resources each = growth(before_, now);
  before_ = now;
  // OpenMP starts its team at the first call.
  each.threads = std::max<std::uint64_t>(each.threads, computeThreads_);
  const std::vector<Limit> limits = currentLimits();
  const std::size_t rest = count_ - ++started_;
  const std::size_t room = interpretersThatFit(limits, each);
  wantsSample_ = room < rest;
  if (!wantsSample_ || started_ < kMaxSamples) return;
  throw std::runtime_error("there is room for about " + std::to_string(started_ + room) +
                           " of the " + std::to_string(count_) + " interpreters. " +
                           remediesFor(limits, each, rest));
}

std::string RoomCheck::remediesWithTorch() const {
  return remediesFor(limits_, typicalInterpreter(true, computeThreads_), count_);
}

}  // namespace pyplex::base
