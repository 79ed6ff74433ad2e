// Stands in for NVIDIA's driver, with three GPUs. It keeps each thread's stack of contexts as
// cuda.h describes, and the functions that begin with "fake" do what CUDA's runtime would.
#include <stdlib.h>

enum { kDevices = 3, kInvalidContext = 201, kAssert = 710 };

typedef struct {
  _Atomic int references;
  _Atomic int status;
} Context;

static Context contexts[kDevices];
static _Thread_local Context* stack[8];
static _Thread_local int depth;

#pragma GCC visibility push(default)

int cuCtxGetCurrent(Context** out) {
  *out = depth > 0 ? stack[depth - 1] : NULL;
  return 0;
}

int cuCtxPushCurrent_v2(Context* context) {
  if (!context || context->references == 0) abort();
  stack[depth++] = context;
  return 0;
}

int cuCtxPopCurrent_v2(Context** out) {
  if (depth == 0) return kInvalidContext;
  *out = stack[--depth];
  return 0;
}

int cuCtxSetCurrent(Context* context) {
  if (depth > 0) --depth;
  return context ? cuCtxPushCurrent_v2(context) : 0;
}

int cuDeviceGetCount(int* out) {
  *out = kDevices;
  return 0;
}

int cuDeviceGet(int* out, int index) {
  *out = index;
  return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* isActive) {
  *flags = 0;
  *isActive = contexts[device].references > 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(Context** out, int device) {
  if (contexts[device].references++ == 0) abort();  // pyplex must never create one
  *out = &contexts[device];
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  if (--contexts[device].references == 0) abort();
  return 0;
}

int cuStreamQuery(void* stream) {
  return depth > 0 && !stream ? stack[depth - 1]->status : kInvalidContext;
}

int cuGetErrorName(int error, const char** name) {
  *name = error == kAssert ? "CUDA_ERROR_ASSERT" : NULL;
  return *name == NULL;
}

void fakeSetDevice(int device) {
  contexts[device].references = 1;
  cuCtxSetCurrent(&contexts[device]);
}

void fakePushDevice(int device) {
  contexts[device].references = 1;
  cuCtxPushCurrent_v2(&contexts[device]);
}

/// -1 if the thread has no context.
int fakeGetDevice(void) { return depth > 0 ? (int)(stack[depth - 1] - contexts) : -1; }

void fakeSetStatus(int device, int status) {
  contexts[device].references = 1;
  contexts[device].status = status;
}
