// CUDA's rules, against fake_driver.c. gpu_test.cpp has the same cases for a real GPU.
#include <dlfcn.h>

#include "tests/robustness/child.h"

namespace pyplex::testing {
namespace {

constexpr const char* kLoadDriver = "import ctypes; cuda = ctypes.CDLL('" PYPLEX_FAKE_DRIVER "')\n";

template <typename Function>
Function* inHost(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(PYPLEX_FAKE_DRIVER, RTLD_NOW), name));
}

int hostsDevice() { return inHost<int()>("fakeGetDevice")(); }

std::int64_t deviceOf(const Interpreter& interpreter) {
  return interpreter.acquireSession().eval("cuda.fakeGetDevice()").toValue().toInt();
}

TEST(CurrentDevice, BelongsToTheInterpreterOnEveryThread) {
  const InterpreterManager manager(optionsFor(2));
  const std::vector<Interpreter> both = manager.allInstances();
  both[0].acquireSession().exec(kLoadDriver + std::string("cuda.fakeSetDevice(1)"));
  both[1].acquireSession().exec(kLoadDriver);
  EXPECT_EQ(hostsDevice(), -1);
  EXPECT_EQ(deviceOf(both[1]), -1);
  EXPECT_ERROR(PythonError, "Zero", both[1].acquireSession().exec("cuda.fakeSetDevice(2); 1 / 0"));
  onThreads(2, [&](int) {
    EXPECT_EQ(deviceOf(both[0]), 1);
    EXPECT_EQ(deviceOf(both[1]), 2);
    EXPECT_EQ(hostsDevice(), -1);
  });
}

TEST(CurrentDevice, TheHostKeepsItsWholeStackOfContexts) {
  onThreads(1, [](int) {
    for (const int device : {1, 2}) inHost<void(int)>("fakePushDevice")(device);
    const InterpreterManager manager(optionsFor(1));
    manager.acquire().exec(kLoadDriver + std::string("assert cuda.fakeGetDevice() == -1"));
    manager.acquire().exec("cuda.fakeSetDevice(0)");
    EXPECT_EQ(deviceOf(manager.allInstances()[0]), 0);
    for (const int device : {2, 1, -1}) {
      EXPECT_EQ(hostsDevice(), device);
      inHost<int(void*)>("cuCtxSetCurrent")(nullptr);
    }
  });
}

TEST(StickyError, IsNoticedAfterAFailedCallAndReportedOnce) {
  // It lasts as long as the process.
  EXPECT_TRUE(passesInChild([] {
    std::vector<std::string> errors;
    InterpreterOptions options = optionsFor(1);
    options.logger = [&](const LogRecord& record) { errors.push_back(record.message); };
    const InterpreterManager manager(options);
    const ReplicatedObj fail = define(
        manager, kLoadDriver + std::string("def f(status): cuda.fakeSetStatus(2, status); 1 / 0"));
    constexpr int kOutOfMemory = 2, kNotReady = 600, kAssert = 710;
    for (const int status : {0, kOutOfMemory, kNotReady}) {
      EXPECT_ERROR(PythonError, "Zero", fail({status}));
      EXPECT_EQ(gpuFailure(), "");
    }
    for (int i = 0; i < 2; ++i) EXPECT_ERROR(PythonError, "Zero", fail({kAssert}));
    EXPECT_TRUE(gpuFailure().starts_with("GPU 2 has failed with CUDA_ERROR_ASSERT"))
        << gpuFailure();
    EXPECT_EQ(errors, std::vector{gpuFailure()});
    EXPECT_EQ(hostsDevice(), -1);
    EXPECT_EQ(manager.acquire().eval("1 + 1").toValue(), 2);
  }));
}

}  // namespace
}  // namespace pyplex::testing
