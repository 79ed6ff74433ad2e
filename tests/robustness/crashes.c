// Ways to crash, for an interpreter to load with ctypes. Some can be contained, and some cannot.
#define _GNU_SOURCE
#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC visibility push(default)

// Through pointers, so that compilers neither warn of the faults nor remove them.
char* volatile nowhere = (char*)16;
void (*volatile nothing)(void) = NULL;
void (*volatile release)(void*) = free;

int badRead(void) { return *nowhere; }
void badWrite(void) { *nowhere = 1; }
void badCall(void) { nothing(); }
size_t badArgumentToGlibc(void) { return strlen(nowhere); }
void trap(void) { __builtin_trap(); }
void callAbort(void) { abort(); }
void failAssertion(void) { assert(nowhere == NULL); }
void callExit(void) { exit(3); }
void callExitAtOnce(void) { _exit(4); }
void killProcess(void) { kill(getpid(), SIGSEGV); }

static int recurse(int depth) { return nowhere != NULL ? recurse(depth + 1) + 1 : depth; }
int overflowStack(void) { return recurse(0); }

static void* writeBadly(void* unused) {
  badWrite();
  return unused;
}

void onOwnThread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, writeBadly, NULL);
  pthread_join(thread, NULL);
}

/// The other threads are still in this library's code when it stops.
void onOpenMpWorker(void) {
  const pthread_t caller = pthread_self();
#pragma omp parallel num_threads(3)
  {
    if (!pthread_equal(caller, pthread_self())) badWrite();
    while (nowhere != NULL) {
    }
  }
}

void inGeneratedCode(void) {
  void* page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy((void*)&nothing, &page, sizeof page);
  nothing();
}

// The rest must end the process.

void withStreamLocked(void) {
  flockfile(stdout);
  badWrite();
}

void inCriticalSection(void) {
#pragma omp critical
  badWrite();
}

int deepInGlibc(void) { return fprintf(stderr, "%d %s", 1, nowhere); }

/// realpath's block is from glibc's heap, which the whole process shares.
void doubleFreeInGlibc(void) {
  char* path = realpath("/", NULL);
  release(path);
  release(path);
}
