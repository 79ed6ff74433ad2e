#pragma once

#include <gtest/gtest.h>
#include <pyplex/loader.h>

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "loader/arch/arch.h"
#include "loader/elf/dynamic_table.h"

namespace pyplex::loader::test {

using Kind = detail::RelocationKind;

/// The path of FOLDER/libNAME.so among the fixtures.
std::string fixture(const std::string& name, const std::string& folder = "common");

/// The folders of the ways in which this machine could build the matrix's fixtures.
std::vector<std::string> variants();

/// Makes libshared.so process-wide.
NamespaceOptions defaultOptions();

NamespaceOptions withPrivateHeap();

bool underSanitizer();

bool isMapped(const void* address);

bool contains(const std::string& text, const std::string& part);
testing::AssertionResult mentions(const std::string& text, const std::vector<std::string>& parts);

std::string readFile(const std::string& path);
detail::Bytes bytesOf(const std::string& text);

template <typename T>
std::string patched(std::string contents, std::size_t offset, T value) {
  std::memcpy(&contents[offset], &value, sizeof value);
  return contents;
}

/// Runs `body` in a child process, and returns its output followed by "exit N" or "signal N".
std::string inChild(const std::function<void()>& body);

/// The transcript of a scenario (see fixtures/check.h) under each loader.
std::string underGlibc(const std::string& library, const std::string& scenario);
std::string underOurs(const std::string& library, const std::string& scenario,
                      const NamespaceOptions& options = defaultOptions());

/// Both transcripts are the same, and tell of no failure.
void expectSameAsGlibc(const std::string& library, const std::string& scenario);

/// A library's file and what our parsers make of it.
struct ParsedFile {
  explicit ParsedFile(const std::string& path);

  /// The first such relocation, or null. An empty name means one without a symbol.
  const Elf64_Rela* find(Kind kind, const std::string& symbol) const;
  bool has(Kind kind, const std::string& symbol = "") const { return find(kind, symbol); }
  /// Where in the file something that `dynamic` points to is.
  std::size_t offsetOf(const void* pointer) const;

  std::string contents;
  detail::Segments segments;
  detail::DynamicTable dynamic;
};

/// A folder that is removed along with the files written to it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string write(const std::string& name, const std::string& contents);

 private:
  std::string path_;
  std::vector<std::string> files_;
};

}  // namespace pyplex::loader::test
