// Which models may run at once in an interpreter that has several sessions.
//
// Each model has its own copy of torch's process-wide settings, and only one copy can be in force.
// So calls run side by side if they are of one model, or of models that have changed no setting.
// Any other call waits, in order of arrival, until those have ended. A load runs alone, since
// libraries change settings for a moment as they build a model.
//
// A call may call the host, which may call another model. The outer call then steps aside. A
// load does so only while it waits for another session.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>

#include "runtime/engine/engine.h"
#include "runtime/scheduler/pool.h"

namespace pyplex::detail {

/// Any thread may call it.
class ModelGate {
 public:
  enum class Purpose : std::uint8_t { Call, Load, StepAside };

  /// Runs put_settings_in_force of _pyplex.operations, in the session that is at the gate.
  using Switch = std::function<bool(std::uint64_t model, bool joins)>;

  /// Waits for the model's turn, and keeps its settings in force. Model 0, which is the host's own
  /// code, never waits. Throws what an operation does, and DeadlineExceeded once `target` is
  /// interrupted.
  class Pass {
   public:
    /// Does nothing, for an interpreter that needs no gate.
    Pass() = default;
    Pass(ModelGate& gate, Seat& seat, Switch inSession, std::uint64_t model, Purpose purpose,
         PyplexInterruptTarget* target);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (ticket_ != 0) gate_->leave(switch_, ticket_);
    }

   private:
    ModelGate* gate_ = nullptr;
    Switch switch_;
    /// 0 if it needed no entry.
    std::uint64_t ticket_ = 0;
  };

  ModelGate(Engine& engine, Pool& pool) noexcept : engine_(engine), pool_(pool) {}

 private:
  struct Entry {
    std::uint64_t ticket;
    const Seat* seat;
    std::uint64_t model;
    Purpose purpose;
    bool isWaiting = true;
    bool hasStarted = false;
  };
  using Lock = std::unique_lock<std::mutex>;

  std::uint64_t enter(const Switch& inSession, Entry entry, PyplexInterruptTarget* target);
  void leave(const Switch& inSession, std::uint64_t ticket) noexcept;
  // These need the mutex, and the first three may release it for a while.
  void awaitTurn(Lock& lock, const Switch& inSession, std::uint64_t ticket,
                 PyplexInterruptTarget* target);
  bool tryToStart(Lock& lock, const Switch& inSession, Entry entry, bool& mayJoin);
  /// Returns false if the model cannot join those that are running.
  bool putInForce(Lock& lock, const Switch& inSession, std::uint64_t model, bool joins);
  Entry* find(std::uint64_t ticket) noexcept;
  Entry* innermostOf(const Seat* seat) noexcept;

  Engine& engine_;
  Pool& pool_;
  /// Guards the rest.
  std::mutex mutex_;
  std::condition_variable changed_;
  /// In order of arrival.
  std::list<Entry> entries_;
  std::uint64_t lastTicket_ = 0;
  /// The model that started last, and whether others have joined it.
  std::uint64_t latest_ = 0;
  bool isMixed_ = false;
  /// Python is changing the settings.
  bool isSwitching_ = false;
};

}  // namespace pyplex::detail
