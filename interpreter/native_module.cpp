#include "interpreter/native_module.h"

#include <sys/mman.h>

#include <array>

#include "interpreter/interrupt.h"
#include "interpreter/region.h"
#include "interpreter/torch_interop.h"

#include "base/huge_pages.h"

namespace pyplex::bridge {
namespace {

/// A copy-on-write mapping, as a writable buffer. Unlike Python's mmap it keeps no descriptor,
/// of which every interpreter would need one for every model.
struct Mapping {
  PyObject base;
  void* address;
  Py_ssize_t size;
};

PyTypeObject* mappingType = nullptr;

int getBuffer(PyObject* self, Py_buffer* view, int flags) {
  const auto* mapping = reinterpret_cast<Mapping*>(self);
  return PyBuffer_FillInfo(view, self, mapping->address, mapping->size, 0, flags);
}

void destroyMapping(PyObject* self) {
  const auto* mapping = reinterpret_cast<Mapping*>(self);
  munmap(mapping->address, static_cast<std::size_t>(mapping->size));
  PyObject_Free(self);
  Py_DECREF(mappingType);
}

PyObject* mapPrivate(PyObject* /*module*/, PyObject* arguments) {
  int descriptor = -1;
  Py_ssize_t size = 0;
  if (PyArg_ParseTuple(arguments, "in", &descriptor, &size) == 0) return nullptr;
  void* address =
      base::mapForHugePages(descriptor, 0, static_cast<std::size_t>(size), PROT_READ | PROT_WRITE);
  if (address == MAP_FAILED) return PyErr_SetFromErrno(PyExc_OSError);
  Mapping* mapping = PyObject_New(Mapping, mappingType);
  if (mapping == nullptr) {
    munmap(address, static_cast<std::size_t>(size));
    return nullptr;
  }
  mapping->address = address;
  mapping->size = size;
  return &mapping->base;
}

std::array<PyType_Slot, 3> mappingSlots{{
    {Py_bf_getbuffer, reinterpret_cast<void*>(getBuffer)},
    {Py_tp_dealloc, reinterpret_cast<void*>(destroyMapping)},
    {},
}};

PyType_Spec mappingSpec{"_pyplex_native.Mapping", sizeof(Mapping), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        mappingSlots.data()};

PyObject* applyGradientMode(PyObject* /*module*/, PyObject* enabled) {
  try {
    if (enabled != Py_None) deferGradientMode(enabled == Py_True);
    applyDeferredGradientMode();
    Py_RETURN_NONE;
  } catch (const std::exception&) {
    raiseCurrentException();
    return nullptr;
  }
}

std::array<PyMethodDef, 3> functions{{
    {"apply_gradient_mode", applyGradientMode, METH_O, "Set the mode as soon as torch is there."},
    {"map_private", mapPrivate, METH_VARARGS, "Map `size` bytes of a descriptor, copy-on-write."},
    {},
}};

PyModuleDef definition{
    PyModuleDef_HEAD_INIT, "_pyplex_native", nullptr, -1, functions.data(), {}, {}, {}, {}};

}  // namespace

PyObject* initNativeModule() {
  mappingType = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&mappingSpec));
  if (mappingType == nullptr) return nullptr;
  PyObject* module = PyModule_Create(&definition);
  for (PyMethodDef* more : {interruptFunctions(), regionFunctions()}) {
    if (module != nullptr && PyModule_AddFunctions(module, more) != 0) Py_CLEAR(module);
  }
#ifdef Py_GIL_DISABLED
  if (module != nullptr) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}

}  // namespace pyplex::bridge
