#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstring>

#include "tools/commands/doctor/checks.h"
#include "tools/commands/doctor/cpu.h"

namespace pyplex::tools {

void checkMachine(Report& report) {
  const Cpu cpu = describeCpu();
  Value::Entries features;
  for (const auto& [name, isPresent] : cpu.features) features.emplace_back(name, isPresent);
  report.set("cpu", Value::dict({{"architecture", cpu.architecture},
                                 {"model", cpu.model.empty() ? Value() : cpu.model},
                                 {"usable_cores", usableCores()},
                                 {"features", Value::dict(std::move(features))},
                                 {"sve_bits", cpu.sveBits > 0 ? cpu.sveBits : Value()}}));

  utsname system{};
  uname(&system);
  const std::string glibc = gnu_get_libc_version();
  report.set("system", Value::dict({{"kernel", std::string(system.release)},
                                    {"glibc", glibc},
                                    {"page_size", sysconf(_SC_PAGESIZE)}}));
  if (strverscmp(glibc.c_str(), "2.35") < 0) {
    report.addWarning("with glibc " + glibc +
                      ", gdb cannot see an interpreter's libraries. Crash reports still name "
                      "them. To use gdb, run on glibc 2.35 or later");
  }
}

}  // namespace pyplex::tools
