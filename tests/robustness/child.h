#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "tests/support/support.h"

namespace pyplex::testing {

/// Runs `body` in a forked child, which prints its own failures. A hang there ends with SIGALRM.
inline ::testing::AssertionResult passesInChild(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit noCore{};
    setrlimit(RLIMIT_CORE, &noCore);
    alarm(600);
    const auto& result = *::testing::UnitTest::GetInstance()->current_test_info()->result();
    const int inherited = result.total_part_count();
    EXPECT_NO_THROW(body());
    std::fflush(nullptr);
    _exit(result.total_part_count() > inherited ? 1 : 0);
  }
  int status = -1;
  if (waitpid(child, &status, 0) == child && status == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << (WIFSIGNALED(status) ? "signal " : "exit status ")
         << (WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}

}  // namespace pyplex::testing
