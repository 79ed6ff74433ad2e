#include "interpreter/region.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "interpreter/snapshot.h"

namespace pyplex::bridge {
namespace {

using Arguments = std::span<PyObject* const>;

PyplexRegionCounts* regionCounts = nullptr;

void count(std::uint64_t& counter) {
  std::atomic_ref(counter).fetch_add(1, std::memory_order_relaxed);
}

/// What a capsule from make_guard holds.
struct Guard {
  const PyplexRegionSupport& support;
  Snapshot snapshot;
  /// torch.Tensor and torch.nn.Parameter. A subclass could change what any operator does.
  std::array<PyObject*, 2> tensorTypes;
};

const Guard& guardIn(PyObject* capsule) {
  const void* guard = PyCapsule_GetPointer(capsule, nullptr);
  if (guard == nullptr) throw py::error_already_set();
  return *static_cast<const Guard*>(guard);
}

/// A call's arguments, as bytes that are equal only for calls that any graph treats alike.
class CallKey {
 public:
  CallKey(const Guard& guard, PyObject* args, PyObject* kwargs) : guard_(guard) {
    numbers_.reserve(2 * kPyplexMaxDescription);
    isValid_ = add(args, 0) && add(kwargs, 0);
  }

  /// None if an argument is of a kind that no graph takes.
  py::object bytes() const {
    if (!isValid_) return py::none();
    return py::bytes(reinterpret_cast<const char*>(numbers_.data()),
                     numbers_.size() * sizeof(std::int64_t));
  }

  /// Each once, in the order in which _pyplex.regions.forms.flatten finds them.
  const std::vector<py::object>& tensors() const { return tensors_; }

 private:
  static constexpr int kMaxDepth = 16;
  static constexpr std::size_t kMaxNumbers = 1 << 14;

  bool add(PyObject* value, int depth) {
    if (depth > kMaxDepth || numbers_.size() > kMaxNumbers) return false;
    auto* type = reinterpret_cast<PyObject*>(Py_TYPE(value));
    numbers_.push_back(reinterpret_cast<std::intptr_t>(type));
    if (type == guard_.tensorTypes[0] || type == guard_.tensorTypes[1]) return addTensor(value);
    if (value == Py_None) return true;
    if (PyBool_Check(value) || PyLong_CheckExact(value)) {
      int overflow = 0;
      numbers_.push_back(PyLong_AsLongLongAndOverflow(value, &overflow));
      return overflow == 0;
    }
    if (PyFloat_CheckExact(value)) {
      numbers_.push_back(std::bit_cast<std::int64_t>(PyFloat_AS_DOUBLE(value)));
      return true;
    }
    if (PyUnicode_CheckExact(value)) return addText(value);
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
      return addItems(own(PySequence_Tuple(value)), depth);
    }
    if (!PyDict_CheckExact(value)) return false;
    if (PyDict_GET_SIZE(value) != 0) return addItems(own(PyDict_Items(value)), depth);
    numbers_.push_back(0);
    return true;
  }

  /// `items` is a tuple, or a list that no other thread has.
  bool addItems(const py::object& items, int depth) {
    const std::span all(PySequence_Fast_ITEMS(items.ptr()),
                        static_cast<std::size_t>(PySequence_Fast_GET_SIZE(items.ptr())));
    numbers_.push_back(std::ssize(all));
    return std::all_of(all.begin(), all.end(),
                       [&](PyObject* item) { return add(item, depth + 1); });
  }

  bool addText(PyObject* text) {
    const Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    if (static_cast<std::size_t>(length) > kMaxNumbers) return false;
    numbers_.push_back(length);
    for (Py_ssize_t i = 0; i < length; ++i) numbers_.push_back(PyUnicode_READ_CHAR(text, i));
    return true;
  }

  bool addTensor(PyObject* tensor) {
    const auto known = std::find_if(tensors_.begin(), tensors_.end(),
                                    [&](const py::object& each) { return each.ptr() == tensor; });
    numbers_.push_back(known - tensors_.begin());
    if (known != tensors_.end()) return true;
    tensors_.push_back(py::reinterpret_borrow<py::object>(tensor));
    const std::size_t start = numbers_.size();
    numbers_.resize(start + kPyplexMaxDescription);
    numbers_.resize(start + guard_.support.describe(tensorInside(tensor), &numbers_[start]));
    if (numbers_.size() == start) return false;
    numbers_[start] = 0;  // the address
    return true;
  }

  const Guard& guard_;
  std::vector<std::int64_t> numbers_;
  std::vector<py::object> tensors_;
  bool isValid_ = false;
};

py::object notRun() { return py::reinterpret_borrow<py::object>(Py_NotImplemented); }

/// `plan` is a _pyplex.regions.region.Plan.
py::object runPlan(const Guard& guard, const py::object& plan, const CallKey& key) {
  const auto field = [&](Py_ssize_t index) { return PyTuple_GET_ITEM(plan.ptr(), index); };
  void* graph = PyLong_AsVoidPtr(field(0));
  std::vector<const void*> inputs(static_cast<std::size_t>(PyTuple_GET_SIZE(field(1))));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    PyObject* input = PyTuple_GET_ITEM(field(1), i);
    if (PyLong_CheckExact(input)) input = key.tensors().at(PyLong_AsSize_t(input)).ptr();
    inputs[i] = tensorInside(input);
  }
  const py::tuple outputs(PyLong_AsSize_t(field(2)));
  PyObject** items = PySequence_Fast_ITEMS(outputs.ptr());
  if (!guard.support.run(graph, inputs.data(), inputs.size(), reinterpret_cast<void**>(items),
                         outputs.size())) {
    throw std::runtime_error("the graph failed");
  }
  if (std::count(items, items + outputs.size(), nullptr) != 0) throw std::bad_alloc();
  count(regionCounts->compiled);
  if (field(3) == Py_None) return py::reinterpret_borrow<py::object>(items[0]);
  return own(PyObject_CallOneArg(field(3), outputs.ptr()));
}

py::object makeGuard(Arguments arguments) {
  const auto& support = *static_cast<const PyplexRegionSupport*>(PyLong_AsVoidPtr(arguments[0]));
  auto guard = std::make_unique<Guard>(
      Guard{support, Snapshot(support, arguments[1]), {arguments[2], arguments[3]}});
  py::object capsule = own(PyCapsule_New(guard.get(), nullptr, [](PyObject* self) {
    delete static_cast<Guard*>(PyCapsule_GetPointer(self, nullptr));
  }));
  guard.release();  // NOLINT(bugprone-unused-return-value): the capsule owns it
  return capsule;
}

py::object modesAreDefault(Arguments arguments) {
  return py::bool_(guardIn(arguments[0]).support.modesAreDefault());
}

py::object stateIsUnchanged(Arguments arguments) {
  return py::bool_(guardIn(arguments[0]).snapshot.holds());
}

py::object callKey(Arguments arguments) {
  return CallKey(guardIn(arguments[0]), arguments[1], arguments[2]).bytes();
}

py::object runRegion(Arguments arguments) {
  const Guard& guard = guardIn(arguments[0]);
  if (!guard.support.modesAreDefault() || !guard.snapshot.holds()) return notRun();
  const CallKey key(guard, arguments[2], arguments[3]);
  // Nothing is ever removed from `plans`, so the borrowed reference is safe without a GIL too.
  const auto plan =
      py::reinterpret_borrow<py::object>(PyDict_GetItemWithError(arguments[1], key.bytes().ptr()));
  return plan && PyTuple_Check(plan.ptr()) ? runPlan(guard, plan, key) : notRun();
}

py::object countFallback(Arguments /*arguments*/) {
  count(regionCounts->eager);
  return py::none();
}

template <py::object (*Function)(Arguments), std::size_t Count>
PyMethodDef method(const char* name) {
  const auto call = [](PyObject*, PyObject* const* arguments, Py_ssize_t given) -> PyObject* {
    try {
      if (given != Count) throw py::type_error("wrong number of arguments");
      return Function({arguments, Count}).release().ptr();
    } catch (const std::exception&) {
      raiseCurrentException();
      return nullptr;
    }
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+call)), METH_FASTCALL,
          nullptr};
}

}  // namespace

PyMethodDef* regionFunctions() {
  static std::array functions{method<makeGuard, 4>("make_guard"),
                              method<modesAreDefault, 1>("modes_are_default"),
                              method<stateIsUnchanged, 1>("state_is_unchanged"),
                              method<callKey, 3>("call_key"),
                              method<runRegion, 4>("run_region"),
                              method<countFallback, 0>("count_fallback"),
                              PyMethodDef{}};
  return functions.data();
}

void countRegionsIn(PyplexRegionCounts* counts) { regionCounts = counts; }

}  // namespace pyplex::bridge
