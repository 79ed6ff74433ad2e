#include "base/cgroup.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>

namespace pyplex::base {
namespace {

TEST(Cores, AreLimitedByTheLowestQuotaAboveTheProcess) {
  const std::string root = ::testing::TempDir() + "pyplex-cgroup-" + std::to_string(getpid());
  const std::vector<std::string> folders{"", "/pod", "/pod/box", "/cpu"};
  const std::vector<std::pair<std::string, std::string>> files{
      {"/pod/cpu.max", "250000 100000"},
      {"/pod/box/cpu.max", "max 100000"},
      {"/cpu/cpu.cfs_quota_us", "400000"},
      {"/cpu/cpu.cfs_period_us", "100000"}};
  for (const std::string& folder : folders) mkdir((root + folder).c_str(), 0700);
  for (const auto& [name, text] : files) std::ofstream(root + name) << text << '\n';

  EXPECT_EQ(cgroupCpuQuota({"0::/pod/box\n", root}), 2.5);
  EXPECT_EQ(cgroupCpuQuota({"3:cpuset:/pod\n2:cpu,cpuacct:/unseen/box\n", root}), 4.0);
  EXPECT_TRUE(std::isinf(cgroupCpuQuota({"0::/\n", root})));

  for (const auto& file : files) std::remove((root + file.first).c_str());
  for (auto folder = folders.rbegin(); folder != folders.rend(); ++folder) {
    rmdir((root + *folder).c_str());
  }
}

TEST(Memory, IsLimitedByANestedGroupOfEitherVersion) {
  const std::filesystem::path root =
      ::testing::TempDir() + "pyplex-memory-" + std::to_string(getpid());
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  // As under Slurm: the job has the limit, and the process is in a step of it, which has none.
  write("memory/slurm/job/memory.limit_in_bytes", "9000");
  write("memory/slurm/job/memory.stat", "rss 1\nshmem 2\ntotal_rss 2000\ntotal_shmem 500");
  write("memory/slurm/job/step/memory.limit_in_bytes", "9223372036854771712");
  write("pod/memory.max", "5000");
  write("pod/memory.stat", "anon 1000\nfile 3000\nshmem 100");
  write("pod/box/memory.max", "max");

  EXPECT_EQ(availableMemory({"5:cpu:/\n4:memory:/slurm/job/step\n", root}), 6500U);
  EXPECT_EQ(availableMemory({"0::/pod/box\n", root}), 3900U);
  EXPECT_GT(availableMemory({"4:memory:/\n", root}), 9000U);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace pyplex::base
