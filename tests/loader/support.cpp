#include "tests/loader/support.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sstream>

namespace pyplex::loader::test {
namespace {

std::string readAll(const base::FileDescriptor& file) {
  std::string text;
  char buffer[4096];
  for (ssize_t count; (count = read(file.get(), buffer, sizeof buffer)) > 0;) {
    text.append(buffer, count);
  }
  return text;
}

}  // namespace

std::string fixture(const std::string& name, const std::string& folder) {
  return PYPLEX_FIXTURES "/" + folder + "/lib" + name + ".so";
}

std::vector<std::string> variants() {
  std::vector<std::string> names;
  std::istringstream words(PYPLEX_VARIANTS);
  for (std::string name; words >> name;) names.push_back(name);
  return names;
}

NamespaceOptions defaultOptions() {
  NamespaceOptions options;
  options.sharedLibraries = {"libshare?.so"};
  return options;
}

NamespaceOptions withPrivateHeap() {
  NamespaceOptions options;
  options.privateHeap = true;
  return options;
}

bool underSanitizer() { return dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr; }

bool isMapped(const void* address) {
  const auto page = reinterpret_cast<std::uintptr_t>(address) & -std::uintptr_t(getpagesize());
  return msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) == 0;
}

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

testing::AssertionResult mentions(const std::string& text, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (!contains(text, part)) return testing::AssertionFailure() << text << "\nlacks: " << part;
  }
  return testing::AssertionSuccess();
}

std::string readFile(const std::string& path) {
  return readAll(base::FileDescriptor::openForReading(path.c_str()));
}

detail::Bytes bytesOf(const std::string& text) { return std::as_bytes(std::span(text)); }

std::string inChild(const std::function<void()>& body) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return "no pipe";
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit noCore = {0, 0};
    setrlimit(RLIMIT_CORE, &noCore);
    alarm(60);
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    try {
      body();
    } catch (const std::exception& error) {
      dprintf(STDOUT_FILENO, "FAILED: %s\n", error.what());
    }
    _exit(0);
  }
  close(ends[1]);
  const std::string output = readAll(base::FileDescriptor(ends[0]));
  int status = 0;
  waitpid(child, &status, 0);
  return output + (WIFEXITED(status) ? "exit " + std::to_string(WEXITSTATUS(status))
                                     : "signal " + std::to_string(WTERMSIG(status)));
}

std::string underGlibc(const std::string& library, const std::string& scenario) {
  return inChild([&] {
    void* handle = dlopen(library.c_str(), RTLD_NOW);
    void* function = handle ? dlsym(handle, scenario.c_str()) : nullptr;
    if (!function) throw std::runtime_error(dlerror());
    reinterpret_cast<void (*)()>(function)();
  });
}

std::string underOurs(const std::string& library, const std::string& scenario,
                      const NamespaceOptions& options) {
  return inChild([&] { Namespace(options).load(library).symbol<void()>(scenario)(); });
}

void expectSameAsGlibc(const std::string& library, const std::string& scenario) {
  const std::string ours = underOurs(library, scenario);
  EXPECT_EQ(ours, underGlibc(library, scenario));
  EXPECT_TRUE(ours.ends_with("\nexit 0") && !contains(ours, "FAILED")) << ours;
}

ParsedFile::ParsedFile(const std::string& path)
    : contents(readFile(path)),
      segments(detail::parseSegmentsOfFile(bytesOf(contents), detail::kArch.machine)),
      dynamic(parseDynamicTable(detail::ImageView::ofFile(bytesOf(contents), segments))) {}

const Elf64_Rela* ParsedFile::find(Kind kind, const std::string& symbol) const {
  for (const auto& table : {dynamic.relocations, dynamic.pltRelocations}) {
    for (const Elf64_Rela& relocation : table) {
      const Elf64_Sym& entry = dynamic.symbols.at(ELF64_R_SYM(relocation.r_info));
      if (dynamic.symbols.string(entry.st_name) != symbol) continue;
      for (const detail::RelocationType& type : detail::kArch.relocations) {
        if (type.number == ELF64_R_TYPE(relocation.r_info) && type.kind == kind) return &relocation;
      }
    }
  }
  return nullptr;
}

std::size_t ParsedFile::offsetOf(const void* pointer) const {
  return static_cast<const char*>(pointer) - contents.data();
}

TemporaryFolder::TemporaryFolder() : path_(testing::TempDir() + "pyplex-loader-XXXXXX") {
  if (!mkdtemp(path_.data())) throw std::runtime_error("cannot create " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  for (const std::string& file : files_) unlink(file.c_str());
  rmdir(path_.c_str());
}

std::string TemporaryFolder::write(const std::string& name, const std::string& contents) {
  const std::string& file = files_.emplace_back(path_ + "/" + name);
  unlink(file.c_str());  // an earlier one may still be mapped
  const base::FileDescriptor output(open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0700));
  EXPECT_EQ(::write(output.get(), contents.data(), contents.size()), std::ssize(contents));
  return file;
}

}  // namespace pyplex::loader::test
