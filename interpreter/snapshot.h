// Tells, in a few nanoseconds for each item, whether any of some Python state has changed.
#pragma once

#include <vector>

#include "interpreter/region_abi.h"
#include "interpreter/support.h"

namespace pyplex::bridge {

/// The at::Tensor inside a torch.Tensor, which follows the object's header.
inline const void* tensorInside(PyObject* object) { return object + 1; }

/// It compares objects by identity, and holds no references: whoever makes it keeps the objects
/// alive, so that Python's collector can see them. All of it needs the GIL.
class Snapshot {
 public:
  /// `watches` is a _pyplex.regions.state.Watches.
  Snapshot(const PyplexRegionSupport& support, py::handle watches);

  bool holds() const;

 private:
  /// A null value matches any in a Dict, and means that the key is absent in a Lookup.
  struct Item {
    PyObject* key;
    PyObject* value;
  };
  struct Dict {
    PyObject* dict;
    std::vector<Item> items;
  };
  struct Lookup {
    PyObject* dict;
    Item item;
  };
  struct List {
    PyObject* list;
    PyObject* items;  // a tuple
  };
  struct Cell {
    PyObject* cell;
    PyObject* contents;
  };
  struct Instance {
    PyObject* object;
    PyTypeObject* type;
    PyObject* dict;
  };
  /// Python gives a class a new version whenever it or one of its bases changes.
  struct Class {
    PyTypeObject* type;
    unsigned int version;
  };
  struct Tensor {
    PyObject* object;
    std::vector<std::int64_t> description;
  };

  static bool holds(const Dict& watch);
  static bool holds(const Lookup& watch);
  static bool holds(const List& watch);
  static bool holds(const Cell& watch);
  static bool holds(const Instance& watch);
  static bool holds(const Class& watch);
  bool holds(const Tensor& watch) const;
  static bool holds(PyObject* probe);

  const PyplexRegionSupport& support_;
  std::vector<Dict> dicts_;
  std::vector<Lookup> lookups_;
  /// Those two need no second look while no watched dict has changed.
  bool areChangesCounted_ = false;
  mutable std::uint64_t changesWhenChecked_ = 0;
  std::vector<List> lists_;
  std::vector<Cell> cells_;
  std::vector<Instance> instances_;
  std::vector<Class> classes_;
  std::vector<Tensor> tensors_;
  /// For everything else: functions that return True while all is unchanged.
  std::vector<PyObject*> probes_;
};

}  // namespace pyplex::bridge
