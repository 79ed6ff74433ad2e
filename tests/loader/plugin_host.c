/* Usage: plugin_host PLUGIN LIBRARY. Uses the loader from a thread that is older than it. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static pthread_barrier_t loaded;
static int (*advanceInTwoCopies)(const char*);
static int result;

static void* useLoader(void* library) {
  pthread_barrier_wait(&loaded);
  result = advanceInTwoCopies(library);
  return NULL;
}

int main(int count, char** arguments) {
  if (count != 3) return 2;
  pthread_t thread;
  pthread_barrier_init(&loaded, NULL, 2);
  pthread_create(&thread, NULL, useLoader, arguments[2]);
  void* plugin = dlopen(arguments[1], RTLD_NOW);
  if (!plugin) {
    puts(dlerror());
    return 1;
  }
  advanceInTwoCopies = (int (*)(const char*))dlsym(plugin, "advanceInTwoCopies");
  pthread_barrier_wait(&loaded);
  pthread_join(thread, NULL);
  dlclose(plugin);
  printf("%d\n", result);
  return result == 2 * (5 + 1) ? 0 : 1;
}
