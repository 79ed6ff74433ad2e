// Usage: host PACKAGE
#include "serve.h"

int main(int argc, char** argv) { return argc == 2 ? servePackage(argv[1]) : 2; }
