// A torch.package. Include <multipy/runtime/deploy.h>.
#pragma once

#include <multipy/runtime/replicated_obj.h>
#include <multipy/runtime/session.h>

#include <string>
#include <utility>

namespace torch::deploy {

/// Any thread may use it.
struct Package {
  ReplicatedObj loadPickle(const std::string& package, const std::string& resource) const {
    return {package_.loadPickle(package, resource), pool_};
  }

  std::string loadText(const std::string& package, const std::string& resource) const {
    return package_.loadText(package, resource);
  }

  std::string loadBinary(const std::string& package, const std::string& resource) const {
    return package_.loadBinary(package, resource);
  }

  /// A session on a free interpreter, whose `self` is the torch.package.PackageImporter.
  InterpreterSession acquireSession() const {
    // pyplex::Package reuses the thread's latest session, while multipy took a free interpreter.
    // So acquire a free one first.
    const pyplex::InterpreterSession latest = pool_->manager().acquire();
    return {package_.acquireSession(), pool_};
  }

  ReplicatedObj createMovable(const Obj& object, const InterpreterSession* session) const {
    return ReplicatedObj::pickle(object, session, pool_);
  }

  const pyplex::Package& native() const noexcept { return package_; }

 private:
  friend struct InterpreterManager;

  Package(pyplex::Package package, pyplex::detail::MultipyPoolRef pool)
      : package_(std::move(package)), pool_(std::move(pool)) {}

  pyplex::Package package_;
  pyplex::detail::MultipyPoolRef pool_;
};

}  // namespace torch::deploy
