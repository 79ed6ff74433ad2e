#include "runtime/replicas/side_effects.h"

#include <atomic>
#include <utility>

#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"

namespace pyplex::detail {

MakeReplica watchingSideEffects(MakeReplica make, std::uint64_t model, bool repeatsImports,
                                decltype(LoadOptions::onSideEffect) onSideEffect) {
  return [make = std::move(make), model, repeatsImports, report = std::move(onSideEffect),
          isFirst = std::make_shared<std::atomic<bool>>(true)](InterpreterSession& session) {
    ThreadLease& lease = leaseOf(session);
    const std::uint64_t outer = std::exchange(lease.loadingModel, model);
    Obj watch;
    Obj replica;
    const std::exception_ptr error = catchAll([&] {
      const bool reports = report && isFirst->exchange(false);
      const bool mustBeRepeatable = repeatsImports && lease.loadingReplica == 0;
      watch = session.global("_pyplex.side_effects", "LoadWatch")({reports, mustBeRepeatable});
      replica = make(session);
    });
    const std::exception_ptr laterError = catchAll([&] {
      const Value effects = watch ? watch.attr("finish")().toValue() : Value::list({});
      const Host::Call call(lease.worker().host());
      for (const Value& effect : effects.toList()) {
        if (call) report(effect.toString());
      }
      if (watch && repeatsImports) watch.attr("require_repeatable")();
    });
    lease.loadingModel = outer;
    if (error || laterError) std::rethrow_exception(error ? error : laterError);
    return replica;
  };
}

}  // namespace pyplex::detail
