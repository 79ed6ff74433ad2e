#pragma once

#include <pyplex/options.h>

namespace pyplex::server {

/// Turns the process's signals into events for one thread. Only one may exist at a time.
class Signals {
 public:
  enum class Event : char {
    None,
    Stop,    ///< SIGTERM or SIGINT
    Reload,  ///< SIGHUP
  };

  Signals();
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

  /// The next event, or None if there is none within `timeout`.
  Event wait(std::chrono::milliseconds timeout) const;

 private:
  int readEnd_;
};

}  // namespace pyplex::server
