// Saves what a model returned to the files that --output names.
#pragma once

#include <pyplex/session.h>

#include <list>
#include <string>
#include <vector>

#include "tools/support/files.h"

namespace pyplex::tools {

class OutputFiles {
 public:
  /// Checks now that each [NAME=]FILE could be written, so that a mistake costs no model run.
  explicit OutputFiles(const std::vector<std::string>& arguments);

  /// Writes every file under a temporary name, and only then gives any its real one. The session
  /// converts the tensors that NumPy cannot hold as they are.
  void save(const Value& result, const InterpreterSession& session);

 private:
  struct Destination {
    Destination(std::string outputName, std::string path)
        : name(std::move(outputName)), file(std::move(path)) {}
    bool isArchive() const { return file.path().ends_with(".npz"); }

    /// The output that it asks for. Empty for the next one, or for all of them in an archive.
    std::string name;
    OutputFile file;
  };

  std::list<Destination> destinations_;
};

}  // namespace pyplex::tools
