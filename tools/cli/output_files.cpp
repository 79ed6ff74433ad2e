#include "tools/cli/output_files.h"

#include <pyplex/errors.h>
#include <pyplex/outputs.h>

#include <algorithm>
#include <cstdio>
#include <set>
#include <sstream>

#include "tools/cli/listing.h"
#include "tools/cli/model_options.h"
#include "tools/support/npy.h"

namespace pyplex::tools {
namespace {

/// The result's arrays. Throws if there are none, or if two have the same name.
Kwargs arraysToSave(const Value& result) {
  Kwargs arrays = namedOutputs(result);
  if (arrays.empty()) {
    std::ostringstream text;
    text << result;
    throw Error("the model returned " + text.str() + ": nothing to save");
  }
  std::set<std::string_view> names;
  for (const auto& [name, array] : arrays) {
    if (!names.insert(name).second) throw Error("the model returned two outputs named " + name);
  }
  return arrays;
}

std::string namesOf(const Kwargs& arrays) {
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays) names.push_back(name);
  return joined(names);
}

const Kwargs::value_type& findOutput(const Kwargs& arrays, const std::string& name) {
  for (const auto& entry : arrays) {
    if (entry.first == name) return entry;
  }
  throw Error("the model returned no output named " + name + ", only " + namesOf(arrays));
}

/// Brings a tensor to the CPU, and widens a type that NumPy lacks, which changes no value.
Value savable(const std::string& name, const Value& array, const InterpreterSession& session) {
  if (!array.isTensor()) return array;
  const Tensor tensor = array.toTensor();
  if (tensor.device().type == DeviceType::CPU && hasNpyType(tensor.dtype())) return array;

  Obj converted = session.fromValue(array).attr("cpu")();
  if (!hasNpyType(tensor.dtype())) {
    const char* wider = tensor.dtype() == DType::Complex32 ? "complex64" : "float32";
    converted = converted.attr("to")({session.global("torch", wider)});
    std::fprintf(stderr, "pyplex: NumPy has no %s, so %s is saved as %s\n",
                 std::string(dtypeName(tensor.dtype())).c_str(), name.c_str(), wider);
  }
  return converted.toValue();
}

}  // namespace

OutputFiles::OutputFiles(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    const NamedFile named(argument);
    const OutputFile& file = destinations_.emplace_back(named.name, named.path).file;
    if (file.isStandardOutput()) reserveStandardOutput();
    for (const Destination& other : destinations_) {
      if (&other.file != &file && !file.target().empty() && other.file.target() == file.target()) {
        throw UsageError("--output " + file.path() + " is given twice");
      }
    }
  }
}

void OutputFiles::save(const Value& result, const InterpreterSession& session) {
  const Kwargs arrays = arraysToSave(result);
  const auto inOrder = static_cast<std::size_t>(
      std::count_if(destinations_.begin(), destinations_.end(),
                    [](const Destination& d) { return d.name.empty() && !d.isArchive(); }));
  if (inOrder != 0 && inOrder != arrays.size()) {
    throw Error("the model returned " + counted(arrays.size(), "output") + " (" + namesOf(arrays) +
                "). Give one --output for each, choose with --output NAME=FILE.npy, or save all "
                "with --output FILE.npz");
  }

  std::size_t next = 0;
  for (Destination& destination : destinations_) {
    Kwargs chosen = !destination.name.empty() ? Kwargs{findOutput(arrays, destination.name)}
                    : destination.isArchive() ? arrays
                                              : Kwargs{arrays[next++]};
    for (auto& [name, array] : chosen) array = savable(name, array, session);
    destination.file.stage(destination.isArchive() ? encodeNpz(chosen)
                                                   : encodeNpy(chosen[0].second));
  }
  // Writing to a pipe or a device can still fail, so do that before any file is replaced.
  for (const bool inPlace : {true, false}) {
    for (Destination& destination : destinations_) {
      if (destination.file.target().empty() == inPlace) destination.file.commit();
    }
  }
}

}  // namespace pyplex::tools
