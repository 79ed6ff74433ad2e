#pragma once

#include "loader/teardown/teardown.h"

namespace pyplex::loader::detail {

/// Puts a namespace's layers together, behind the public Namespace. release() empties it, but it is
/// never destroyed: threads that have used it may point to it until they end.
class NamespaceState {
 public:
  /// Throws LoadError.
  static NamespaceState& create(NamespaceOptions options);

  LinkMap& links() { return links_; }
  static Library libraryFor(LoadedObject& object) { return Library(&object); }
  static ProcessState& processOf(Namespace& space) { return space.state_->process_; }
  static Teardown& teardownOf(Namespace& space) { return space.state_->teardown_; }

 private:
  friend class loader::Namespace;
  explicit NamespaceState(NamespaceOptions options);
  LinkHooks makeHooks(std::function<void(const Library&)> onSharedLibrary);

  /// Guards the small tables of all three parts, so that a fork has one lock to hold.
  std::mutex tableMutex_;
  LinkMap links_;
  ProcessState process_;
  Teardown teardown_;
  /// A chain keeps every namespace reachable, which is what leak checkers ask for.
  NamespaceState* previous_ = nullptr;
};

}  // namespace pyplex::loader::detail
