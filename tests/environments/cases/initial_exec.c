// A variable at a fixed distance from the thread pointer, which only glibc can make room for.

static __thread int total __attribute__((tls_model("initial-exec"))) = 7;

int add(int amount) { return total += amount; }
