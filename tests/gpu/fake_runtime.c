// Stands in for libcudart's functions that pyplex guards, and reports each call.
#pragma GCC visibility push(default)

static void (*report)(const char* event);

void setReporter(void (*reporter)(const char* event)) { report = reporter; }

int cudaStreamBeginCapture(void* stream, int mode) {
  static const char* const events[] = {"begin global", "begin thread_local", "begin relaxed"};
  if (stream != 0 || mode > 2) return 1;
  report(events[mode]);
  return 0;
}

int cudaStreamEndCapture(void* stream, void** graph) {
  if (stream != 0 || graph != 0) return 1;
  report("end");
  return 0;
}

int cudaDeviceSynchronize(void) {
  report("wait");
  return 0;
}
