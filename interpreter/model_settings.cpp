#include "interpreter/model_settings.h"

#include "interpreter/support.h"

namespace pyplex::bridge {
namespace {

std::uint64_t latestModel = 0;
thread_local std::uint64_t runningModel = 0;

void switchTo(std::uint64_t model) {
  if (model == latestModel) return;
  helper("_pyplex.model_settings", "switch")(model);
  latestModel = model;
}

}  // namespace

ModelSettings::ModelSettings(std::uint64_t model) : outer_(runningModel) {
  if (model == 0) model = outer_;
  switchTo(model);
  runningModel = model;
}

ModelSettings::~ModelSettings() {
  runningModel = outer_;
  try {
    if (outer_ != 0) switchTo(outer_);
  } catch (const std::exception&) {
    raiseCurrentException();
    PyErr_WriteUnraisable(nullptr);
  }
}

}  // namespace pyplex::bridge
