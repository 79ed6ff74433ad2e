// What the tests of model files share.
#pragma once

#include <gtest/gtest.h>
#include <pyplex/errors.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define PYPLEX_IS_SANITIZED true
#else
#define PYPLEX_IS_SANITIZED false
#endif

namespace pyplex::testing {

inline constexpr std::int64_t kMiB = 1 << 20;
/// The size of the weights in each file whose name starts with "heavy".
inline constexpr std::int64_t kHeavyBytes = 64 * kMiB;

/// A file that make_models.py wrote.
std::string modelPath(const std::string& name, const std::string& set = "all");

std::string readFile(const std::string& path);
void writeFile(const std::string& path, std::string_view bytes);
/// One zstd frame, with a checksum. `declareSize` is false for what a pipe into zstd gives.
std::string compressed(std::string_view bytes, bool declareSize = true);

/// The memory in the process's open memory files whose label contains `label`.
std::int64_t bytesInMemoryFiles(std::string_view label = "");

/// The process's proportional set size, in which a page counts once however often it is mapped.
std::int64_t pss();

/// Whether `action` throws a PackageError whose message has all of `parts`.
template <typename Action>
::testing::AssertionResult failsSaying(Action action, std::initializer_list<std::string> parts) {
  try {
    action();
  } catch (const PackageError& error) {
    for (const std::string& part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "no \"" << part << "\" in: " << error.what();
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "it threw nothing";
}

}  // namespace pyplex::testing
