#include "server/service/service.h"

#include <pyplex/diagnostics.h>
#include <algorithm>

#include "base/text.h"
#include "server/http/compression.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

constexpr std::size_t kMaxBytesParsedInPlace = 65536;
constexpr const char* kStopping = "the server is stopping";

/// The time that it takes does not reveal how much of a guess was right.
bool equalsInConstantTime(std::string_view guess, std::string_view secret) {
  volatile std::size_t difference = guess.size() ^ secret.size();
  for (std::size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

void runStep(Request& request, std::size_t maxBodyBytes, const Service::Step& step,
             const Service::Refuse& refuse) try {
  request.share.growTo(request.body.size());
  decompress(request, maxBodyBytes);
  request.contentEncoding.clear();
  step(request);
} catch (const std::exception& error) {
  // Before the reply, so that the client's next request finds room in the budget.
  request.share.release();
  refuse(describeFailure(error));
}

}  // namespace

bool Service::isAuthorized(std::string_view authorization) const {
  return options.token.empty() ||
         (base::equalsIgnoringCase(base::takeUntil(authorization, ' '), "Bearer") &&
          equalsInConstantTime(base::trimmed(authorization), options.token));
}

std::string Service::whyNotLive() const {
  const auto all = pools.all();
  const bool isLost = std::any_of(all.begin(), all.end(), std::mem_fn(&InterpreterPool::isLost));
  return isLost ? "every interpreter is stuck, and none can be replaced" : gpuFailure();
}

std::string Service::whyNotReady() const {
  if (isStopping) return kStopping;
  if (isAwaitingFiles) return "the models' files have not arrived";
  const std::map<std::string, bool> all = models.readiness();
  const auto unready = std::count_if(all.begin(), all.end(), [](auto& is) { return !is.second; });
  if (unready == 0) return gpuFailure();
  // A probe needs no token, so it is not told the models' names.
  return std::to_string(unready) + " of " + std::to_string(all.size()) + " models cannot serve";
}

std::string Service::whyNotReady(std::string_view model, std::string_view version) const {
  const bool canServe = models.find(model, version)->pool().canServe();
  return isStopping ? kStopping : canServe ? gpuFailure() : "every interpreter is stuck";
}

void Service::onWorker(Request request, Step step, Refuse refuse) const {
  // Shared, because a std::function must be copyable and a Request is not.
  workers.post(loggingExceptions(
      [this, shared = std::make_shared<Request>(std::move(request)), step = std::move(step),
       refuse = std::move(refuse)] { runStep(*shared, options.maxBodyBytes, step, refuse); }));
}

void Service::whereItFits(Request request, Step step, Refuse refuse) const {
  if (isSmall(request)) return runStep(request, options.maxBodyBytes, step, refuse);
  onWorker(std::move(request), std::move(step), std::move(refuse));
}

void Service::load(const std::string& model, std::function<void(const Failure*)> done) const {
  models.load(model, [done = std::move(done)](const std::string&, const std::exception_ptr& error) {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const std::exception& cause) {
      const Failure failure = describeFailure(cause);
      return done(&failure);
    }
    done(nullptr);
  });
}

Clock::duration drainLag(const ServerOptions& options) {
  constexpr double kMaxSeconds = 10;
  return fromSeconds(std::min(kMaxSeconds, options.drainTimeout / 4));
}

bool isSmall(const Request& request) {
  return request.contentEncoding.empty() && request.body.size() <= kMaxBytesParsedInPlace;
}

void checkLoadParameter(std::string_view key) {
  if (key != "config" && !key.starts_with("file:")) return;
  throw RequestError("the parameter " + base::inQuotes(key) +
                     " is refused: a model is code, so it and its configuration come only from " +
                     "the server's own files");
}

}  // namespace pyplex::server
