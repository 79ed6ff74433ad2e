// Converts Python objects to the nodes of bridge_abi.h, and back. All of it needs the GIL.
#pragma once

#include <vector>

#include "interpreter/support.h"

namespace pyplex::bridge {

/// Builds the value at `cursor`, and moves the cursor past it.
py::object readValue(PyplexNode*& cursor);

/// Turns objects into nodes, and keeps alive what the nodes point into.
class NodeWriter {
 public:
  NodeWriter() = default;
  NodeWriter(const NodeWriter&) = delete;
  NodeWriter& operator=(const NodeWriter&) = delete;
  ~NodeWriter();

  /// Appends the object's value. The caller owns a reference, and keeps it while the nodes are in
  /// use. If that is the only one, Python cannot change a tensor later, which saves detaching it.
  void write(py::handle object) { write(object, 0, false); }
  /// The same for a borrowed reference, whose count says nothing about who else has the object.
  void writeBorrowed(py::handle object) { write(object, 0, true); }
  /// Appends a new reference to the object.
  void writeReference(py::handle object);

  PyplexNode* nodes() { return nodes_.data(); }

 private:
  void write(py::handle object, int depth, bool shared);
  bool writeScalar(py::handle object);
  void writeItems(PyplexKind kind, py::handle tuple, int depth, bool shared);
  void writePairs(PyplexKind kind, py::handle pairs, int depth);
  void writeOther(py::handle object, int depth, bool shared);
  PyplexNode& add(PyplexKind kind, Py_ssize_t size = 0);
  py::handle keep(py::object object);

  std::vector<PyplexNode> nodes_;
  std::vector<py::object> kept_;
};

}  // namespace pyplex::bridge
