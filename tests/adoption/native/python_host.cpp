// Usage: python_host PYTHON PACKAGE
//
// Embeds a Python of its own with torch in it, and holds its GIL while pyplex serves.
#include <Python.h>

#include "serve.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyConfig_SetBytesString(&config, &config.program_name, argv[1]);
  const PyStatus status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status)) Py_ExitStatusException(status);

  return PyRun_SimpleString("import torch; x = torch.arange(3); print(int(x.sum()), flush=True)") ||
         servePackage(argv[2]) || PyRun_SimpleString("print(int((x * 2).sum()))") ||
         Py_FinalizeEx();
}
