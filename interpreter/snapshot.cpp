#include "interpreter/snapshot.h"

#include <algorithm>
#include <array>
#include <unordered_set>

namespace pyplex::bridge {
namespace {

PyObject* at(py::handle tuple, Py_ssize_t index) { return PyTuple_GET_ITEM(tuple.ptr(), index); }

/// Stops other threads from changing a container. Where there is a GIL, that does it already.
class ObjectLock {
 public:
#ifdef Py_GIL_DISABLED
  explicit ObjectLock(PyObject* object) { PyCriticalSection_Begin(&section_, object); }
  ObjectLock(const ObjectLock&) = delete;
  ObjectLock& operator=(const ObjectLock&) = delete;
  ~ObjectLock() { PyCriticalSection_End(&section_); }

 private:
  PyCriticalSection section_;
#else
  explicit ObjectLock(PyObject* /*object*/) {}
#endif
};

/// Counts the changes to every dict that any snapshot has watched.
std::uint64_t dictChanges = 1;

/// Returns whether dictChanges will count this dict's changes. That needs Python 3.12, and a GIL,
/// since Python reports a change before it makes it.
bool countChangesTo([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX >= 0x030c0000 && !defined(Py_GIL_DISABLED)
  static const int watcher =
      PyDict_AddWatcher([](PyDict_WatchEvent, PyObject*, PyObject*, PyObject*) {
        ++dictChanges;
        return 0;
      });
  if (watcher >= 0 && PyDict_Watch(watcher, dict) == 0) return true;
  PyErr_Clear();  // There are only a few watchers to be had.
#endif
  return false;
}

/// From Python 3.13, an object's __dict__ may be a view of values inside the object, and 3.13.0
/// tells no watcher when those are set. Taking the dict away and back gives it values of its own.
void detachDict([[maybe_unused]] PyObject* object, [[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX >= 0x030d0000 && !defined(Py_GIL_DISABLED)
  if (!PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_INLINE_VALUES)) return;
  if (own(PyObject_GenericGetDict(object, nullptr)).ptr() != dict) return;  // holds() will say so
  // Not PyObject_GenericSetDict, which in 3.13.0 only swaps the pointer.
  const py::str name("__dict__");
  const py::dict empty;
  if (PyObject_GenericSetAttr(object, name.ptr(), empty.ptr()) != 0 ||
      PyObject_GenericSetAttr(object, name.ptr(), dict) != 0) {
    throw py::error_already_set();
  }
#endif
}

/// Python gives a class its version at the first lookup after a change.
unsigned int versionOf(PyTypeObject* type) {
  const py::object name = own(PyUnicode_InternFromString("__init__"));
  own(PyObject_GetAttr(reinterpret_cast<PyObject*>(type), name.ptr()));
  return type->tp_version_tag;
}

}  // namespace

Snapshot::Snapshot(const PyplexRegionSupport& support, py::handle watches) : support_(support) {
  const py::object nothing = watches.attr("NOTHING");
  const auto itemOf = [&](PyObject* key, PyObject* value) {
    return Item{key, value == nothing.ptr() ? nullptr : value};
  };
  for (const py::handle watch : watches.attr("dicts")) {
    Dict& dict = dicts_.emplace_back(Dict{at(watch, 0), {}});
    for (const py::handle item : py::handle(at(watch, 1))) {
      dict.items.push_back(itemOf(at(item, 0), at(item, 1)));
    }
  }
  for (const py::handle watch : watches.attr("lookups")) {
    lookups_.push_back({at(watch, 0), itemOf(at(watch, 1), at(watch, 2))});
  }
  for (const py::handle watch : watches.attr("lists"))
    lists_.push_back({at(watch, 0), at(watch, 1)});
  for (const py::handle watch : watches.attr("cells")) {
    cells_.push_back({at(watch, 0), itemOf(nullptr, at(watch, 1)).value});
  }
  for (const py::handle watch : watches.attr("instances")) {
    instances_.push_back(
        {at(watch, 0), reinterpret_cast<PyTypeObject*>(at(watch, 1)), at(watch, 2)});
  }
  for (const py::handle watch : watches.attr("classes")) {
    auto* type = reinterpret_cast<PyTypeObject*>(watch.ptr());
    classes_.push_back({type, versionOf(type)});
  }
  for (const py::handle watch : watches.attr("tensors")) {
    std::vector<std::int64_t> numbers(kPyplexMaxDescription);
    numbers.resize(support.describe(tensorInside(watch.ptr()), numbers.data()));
    tensors_.push_back({watch.ptr(), std::move(numbers)});
  }
  for (const py::handle watch : watches.attr("probes")) probes_.push_back(watch.ptr());
  std::unordered_set<PyObject*> detached;
  for (const Instance& instance : instances_) {
    detachDict(instance.object, instance.dict);
    detached.insert(instance.dict);
  }
  const auto isCounted = [&](const auto& watch) {
    // Such a dict may be a view of an object that we were not given.
    const bool sharesKeys = reinterpret_cast<PyDictObject*>(watch.dict)->ma_values != nullptr;
    return (!sharesKeys || detached.contains(watch.dict)) && countChangesTo(watch.dict);
  };
  areChangesCounted_ = std::all_of(dicts_.begin(), dicts_.end(), isCounted) &&
                       std::all_of(lookups_.begin(), lookups_.end(), isCounted);
}

bool Snapshot::holds() const {
  const auto all = [this](const auto& watches) {
    return std::all_of(watches.begin(), watches.end(),
                       [this](const auto& watch) { return this->holds(watch); });
  };
  if (changesWhenChecked_ != dictChanges) {
    if (!all(dicts_) || !all(lookups_)) return false;
    if (areChangesCounted_) changesWhenChecked_ = dictChanges;
  }
  return all(lists_) && all(cells_) && all(instances_) && all(classes_) && all(tensors_) &&
         all(probes_);
}

bool Snapshot::holds(const Dict& watch) {
  if (PyDict_GET_SIZE(watch.dict) != std::ssize(watch.items)) return false;
  const ObjectLock lock(watch.dict);
  Py_ssize_t position = 0;
  return std::all_of(watch.items.begin(), watch.items.end(), [&](const Item& item) {
    Item now{};
    return PyDict_Next(watch.dict, &position, &now.key, &now.value) != 0 && now.key == item.key &&
           (item.value == nullptr || now.value == item.value);
  });
}

bool Snapshot::holds(const Lookup& watch) {
  return PyDict_GetItemWithError(watch.dict, watch.item.key) == watch.item.value;
}

bool Snapshot::holds(const List& watch) {
  const Py_ssize_t size = PyTuple_GET_SIZE(watch.items);
  const ObjectLock lock(watch.list);
  return PyList_GET_SIZE(watch.list) == size &&
         std::equal(PySequence_Fast_ITEMS(watch.items), PySequence_Fast_ITEMS(watch.items) + size,
                    PySequence_Fast_ITEMS(watch.list));
}

bool Snapshot::holds(const Cell& watch) { return PyCell_GET(watch.cell) == watch.contents; }

bool Snapshot::holds(const Instance& watch) {
  return Py_TYPE(watch.object) == watch.type &&
         own(PyObject_GenericGetDict(watch.object, nullptr)).ptr() == watch.dict;
}

bool Snapshot::holds(const Class& watch) {
  // A class that has changed very often gets no more versions.
  return watch.version != 0 && watch.type->tp_version_tag == watch.version;
}

bool Snapshot::holds(const Tensor& watch) const {
  std::array<std::int64_t, kPyplexMaxDescription> now;  // NOLINT(*-member-init)
  const std::size_t count = support_.describe(tensorInside(watch.object), now.data());
  return std::equal(now.data(), now.data() + count, watch.description.begin(),
                    watch.description.end());
}

bool Snapshot::holds(PyObject* probe) { return own(PyObject_CallNoArgs(probe)).ptr() == Py_True; }

}  // namespace pyplex::bridge
