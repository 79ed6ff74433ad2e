// The doctor's report, for people.
#include "tools/cli/listing.h"
#include "tools/commands/doctor/report.h"

namespace pyplex::tools {
namespace {

std::string str(const Value& value) {
  return value.isInt() ? std::to_string(value.toInt()) : value.toString();
}

/// The value between `before` and `after`, or nothing at all if it is None.
std::string ifKnown(const char* before, const Value& value, const char* after = "") {
  return value.isNone() ? "" : before + str(value) + after;
}

void addMachine(Listing& listing, const Value& cpu, const Value& system) {
  listing.add("CPU", str(cpu["architecture"]) + ifKnown(", ", cpu["model"]) + ", " +
                         counted(cpu["usable_cores"].toInt(), "usable core") +
                         ifKnown(", ", cpu["sve_bits"], "-bit SVE"));
  std::vector<std::string> present, absent;
  for (const auto& [name, has] : cpu["features"].toDict()) {
    (has.toBool() ? present : absent).push_back(str(name));
  }
  listing.add("  has", joined(present));
  if (!absent.empty()) listing.add("  lacks", joined(absent));
  listing.add("System", "Linux " + str(system["kernel"]) + ", glibc " + str(system["glibc"]) +
                            ", pages of " + sizeText(system["page_size"].toInt()));
}

void addGpus(Listing& listing, const Value& gpu) {
  if (gpu.isNone()) return listing.add("GPU", "no working NVIDIA driver");
  listing.add("GPU", counted(gpu["devices"].size(), "device") + ", with a driver for CUDA " +
                         str(gpu["cuda"]));
  for (const Value& device : gpu["devices"].toList()) {
    listing.add("", str(device["name"]) + ", compute capability " +
                        str(device["compute_capability"]) + ", " +
                        sizeText(device["memory_bytes"].toInt()));
  }
}

void addPythonAndTorch(Listing& listing, const Value& python, const Value& torch) {
  if (python.isNone()) return listing.add("Python", "does not start");
  listing.add("Python", str(python["version"]) +
                            (python["free_threaded"].toBool() ? ", free-threaded, " : ", ") +
                            str(python["executable"]));
  if (torch.isNone()) return listing.add("torch", "cannot be imported");
  listing.add("torch", str(torch["version"]) + ", " + str(torch["path"]));
  listing.add("", (torch["cuda"].isNone() ? "no CUDA" : "CUDA " + str(torch["cuda"])) +
                      ifKnown(", ROCm ", torch["rocm"]) +
                      ifKnown(", CPU kernels: ", torch["cpu_kernels"]) +
                      ifKnown(", BLAS: ", torch["blas"]));
  std::vector<std::string> targets;
  for (const Value& target : torch["gpu_architectures"].toList()) targets.push_back(str(target));
  if (!targets.empty()) listing.add("", "built for " + joined(targets));
}

void addLibraries(Listing& listing, const Value& libraries, bool all) {
  std::map<std::string, std::vector<std::string>> byReason;
  std::vector<std::string> copies;
  for (const Value& library : libraries.toList()) {
    const std::string path = str(library["path"]);
    if (const Value reason = library["shared_because"]; reason.isNone()) {
      copies.push_back(path);
    } else {
      byReason[str(reason)].push_back(all ? path : path.substr(path.rfind('/') + 1));
    }
  }
  std::vector<std::string> shared;
  for (const auto& [reason, names] : byReason) shared.push_back(reason + ": " + joined(names));
  listing.addEach("Shared", shared);
  listing.add("Private", "the other " + std::to_string(copies.size()) +
                             " libraries, so that no state is shared" +
                             (all ? ":" : ". --all lists them"));
  if (all) listing.addEach("", copies);
}

void addLimits(Listing& listing, const Report& report) {
  const Value cost = report["interpreter_cost"];
  listing.add("An interpreter", (cost["measured"].toBool() ? "takes " : "typically takes ") +
                                    sizeText(cost["memory_bytes"].toInt()) + ", " +
                                    counted(cost["mappings"].toInt(), "mapping") + " and " +
                                    counted(cost["threads"].toInt(), "thread") +
                                    ", before any model");
  std::vector<std::string> limits;
  for (const Value& limit : report["limits"].toList()) {
    const Value value = limit["value"];
    limits.push_back(str(limit["name"]) + " is " +
                     (limit["name"] == "memory" ? sizeText(value.toInt()) : str(value)) +
                     ifKnown(": room for ", limit["interpreters"]));
  }
  listing.addEach("Limits", limits);
  listing.add("Room for", counted(report["interpreters_that_fit"].toInt(), "interpreter"));
}

}  // namespace

std::string asText(const Report& report, bool all) {
  Listing listing;
  listing.add("pyplex", str(report["version"]));
  addMachine(listing, report["cpu"], report["system"]);
  addGpus(listing, report["gpu"]);
  addPythonAndTorch(listing, report["python"], report["torch"]);
  if (!report["libraries"].isNone()) addLibraries(listing, report["libraries"], all);
  addLimits(listing, report);
  listing.addGap();
  for (const Value& finding : report.findings()) {
    listing.add(str(finding["severity"]), str(finding["message"]));
  }
  return listing.text() + (report.findings().empty() ? "Nothing to fix.\n" : "");
}

}  // namespace pyplex::tools
