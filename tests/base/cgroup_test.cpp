#include "base/cgroup.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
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

}  // namespace
}  // namespace pyplex::base
