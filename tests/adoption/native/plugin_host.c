// Usage: plugin_host PLUGIN PACKAGE local|global
//
// Links neither pyplex nor a C++ runtime. It opens, uses and closes the plugin on its main thread,
// and again on a thread that ends only after the plugin is closed.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void* usePlugin(void* arguments) {
  char** argv = arguments;
  const int scope = strcmp(argv[3], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL;
  void* plugin = dlopen(argv[1], RTLD_NOW | scope);
  if (plugin == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  int (*serve)(const char*) = (int (*)(const char*))dlsym(plugin, "servePackage");
  if (serve == NULL || serve(argv[2]) != 0 || dlclose(plugin) != 0) exit(1);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  usePlugin(argv);
  pthread_t thread;
  return pthread_create(&thread, NULL, usePlugin, argv) != 0 || pthread_join(thread, NULL) != 0;
}
