// Python's public functions for frames allocate, and the one behind faulthandler is not exported
// from every build. So this follows the internal frames, whose headers compile only as C.
#define Py_BUILD_CORE_MODULE
#include "interpreter/python_stack.h"

#include <Python.h>

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

enum { kMaxText = 400 };

/// Truncates text that does not fit. Python's own encoder would allocate.
static const char* toUtf8(PyObject* text, char out[kMaxText]) {
  static const unsigned char kLeadBytes[] = {0x00, 0xC0, 0xE0, 0xF0};
  if (text == NULL || !PyUnicode_Check(text)) return "??";
  int size = 0;
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text) && size + 5 <= kMaxText; ++i) {
    Py_UCS4 code = PyUnicode_READ_CHAR(text, i);
    if (code < ' ' || Py_UNICODE_IS_SURROGATE(code)) code = '?';
    int rest = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out[size++] = (char)(kLeadBytes[rest] | code >> 6 * rest);
    while (rest-- > 0) out[size++] = (char)(0x80 | (code >> 6 * rest & 0x3F));
  }
  out[size] = '\0';
  return out;
}

static bool show(PyCodeObject* code, int line, PyplexFrameVisitor visit, void* context) {
  char file[kMaxText];
  char name[kMaxText];
  return visit(context, toUtf8(code->co_filename, file), line, toUtf8(code->co_name, name));
}

void pyplexWalkPythonStack(PyplexFrameVisitor visit, void* context) {
  // Null for a thread that never ran Python, and before Python starts or after it ends.
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == NULL) return;

#if PY_VERSION_HEX < 0x030B0000
  for (PyFrameObject* frame = thread->frame; frame != NULL; frame = frame->f_back) {
    if (!show(frame->f_code, PyFrame_GetLineNumber(frame), visit, context)) return;
  }
#else
#if PY_VERSION_HEX < 0x030D0000
  _PyInterpreterFrame* frame = thread->cframe->current_frame;
#else
  _PyInterpreterFrame* frame = thread->current_frame;
#endif
  for (; frame != NULL; frame = frame->previous) {
#if PY_VERSION_HEX < 0x030C0000
    PyCodeObject* code = frame->f_code;
    const int line =
        PyCode_Addr2Line(code, _PyInterpreterFrame_LASTI(frame) * sizeof(_Py_CODEUNIT));
#else
    // The other owners' frames only mark where C called Python.
    if (frame->owner > FRAME_OWNED_BY_FRAME_OBJECT) continue;
    // The reference is not given back: that needs the GIL, and the process is ending.
    PyCodeObject* code = (PyCodeObject*)PyUnstable_InterpreterFrame_GetCode(frame);
    const int line = PyUnstable_InterpreterFrame_GetLine(frame);
#endif
    if (!show(code, line, visit, context)) return;
  }
#endif
}
