// Stands in for NVIDIA's driver, with one GPU. FAKE_CUDA holds "STATUS VERSION MAJOR MINOR": what
// cuInit returns, the driver's CUDA version, and the GPU's compute capability.
#include <stdio.h>
#include <stdlib.h>

static int status, version, major, minor;

#pragma GCC visibility push(default)

int cuInit(unsigned flags) {
  const char* settings = getenv("FAKE_CUDA");
  if (flags != 0 || !settings) abort();
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the tests write them
  if (sscanf(settings, "%d %d %d %d", &status, &version, &major, &minor) != 4) abort();
  return status;
}

int cuGetErrorName(int error, const char** name) {
  *name = error == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
  return *name == NULL;
}

int cuDriverGetVersion(int* out) {
  *out = version;
  return 0;
}

int cuDeviceGetCount(int* out) {
  *out = 1;
  return status;
}

int cuDeviceGet(int* out, int index) {
  *out = index;
  return status;
}

int cuDeviceGetName(char* out, int size, int device) {
  snprintf(out, (size_t)size, "Fake %d", device);
  return status;
}

int cuDeviceGetAttribute(int* out, int attribute, int device) {
  *out = attribute == 75 ? major : minor;
  return device != 0 || (attribute != 75 && attribute != 76);
}

int cuDeviceTotalMem_v2(size_t* out, int device) {
  *out = (size_t)8 << 30;
  return device;
}
