// A library with global state, written as if a process could have only one of it.

static int count;

__attribute__((visibility("default"))) int next(void) { return ++count; }
