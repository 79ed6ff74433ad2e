// Seeing inside: crash reports, an interpreter's libraries, and what a model file holds.
// See docs/reference/debugging.md.
#pragma once

#include <pyplex/package.h>
#include <pyplex/session.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace pyplex {

struct CrashReporterOptions {
  /// Where the report goes. It must stay open.
  int fd = 2;
  /// How long each of the report's two stacks may take, before the process goes on to die.
  std::chrono::milliseconds timeout{10000};
};

/// From now on, a crash on any thread prints that thread's Python stack and native stack. Then the
/// handler that was there before runs, if there was one, and the process dies by the signal.
/// It handles SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP and SIGSYS.
///
/// Call it before starting interpreters: a stack overflow is reported only on the calling thread,
/// and on threads that first run an interpreter's code afterwards. Calling it again changes only
/// the options. Throws InvalidArgument.
void installCrashReporter(const CrashReporterOptions& options = {});

/// Empty, unless a call has failed and left a CUDA GPU unusable, as a failed assertion in a kernel
/// does. Then it names the GPU and the error, and only restarting the process helps. It never
/// blocks, so a health check may call it.
std::string gpuFailure();

/// A native library that an interpreter uses.
struct LoadedLibrary {
  std::string path;
  /// Why the whole process shares it, such as "a GPU driver". Empty for a private copy.
  std::string sharedBecause;
  /// What is added to the addresses in the file, to give those in memory.
  std::uintptr_t base = 0;
};

/// In load order. It needs no session, and waits only for a library that is being loaded.
std::vector<LoadedLibrary> loadedLibraries(const Interpreter& interpreter);

/// What a model file holds.
struct PackageContents {
  struct File {
    /// Its path inside the archive.
    std::string name;
    /// In bytes, uncompressed.
    std::uint64_t size = 0;
  };

  PackageKind kind = PackageKind::TorchPackage;
  /// As in Package::pickles.
  std::vector<std::string> pickles;
  /// The modules that a torch.package expects the environment to supply.
  std::vector<std::string> externModules;
  /// The files that hold tensors' data.
  std::vector<File> weights;
  /// All the rest: code, pickles and resources.
  std::vector<File> otherFiles;
  /// For a file from `pyplex optimize`, its report as JSON. Otherwise empty.
  std::string optimizationReport{};
};

/// Reads and checks whatever loadPackage accepts. It needs no interpreter, and runs none of the
/// file's code. Throws PackageError, also for "hf:NAME", which takes an interpreter to download.
PackageContents inspectPackage(const std::string& path);
/// The same, for what loadPackage has read already.
PackageContents inspectLoaded(const Package& package);

}  // namespace pyplex
#pragma GCC visibility pop
