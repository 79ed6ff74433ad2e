// --device and --dtype.
#pragma once

#include <pyplex/package.h>

#include <CLI/CLI.hpp>

namespace pyplex::tools {

/// A member that the options leave empty means "as the model was saved".
void addPlacement(CLI::App& app, Placement& placement);

/// The package with that placement, for calls whose tensors are on the CPU.
Package placed(const Package& package, Placement placement);

}  // namespace pyplex::tools
