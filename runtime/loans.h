// What the host lends to an interpreter: tensors and functions. Python gives each back when it
// drops it, but finalising leaves some objects alive, and their loans have to be called in.
#pragma once

#include <memory>
#include <mutex>

#include "runtime/host_process.h"

namespace pyplex::detail {

class Loans;

/// A base for objects that are made with `new`, and that Python deletes from any thread.
class Loan {
 public:
  /// `ownResult` keeps memory of the borrower itself, which it had returned to the host.
  explicit Loan(Loans& loans, std::shared_ptr<void> ownResult = nullptr) noexcept;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  virtual ~Loan();

 private:
  friend class Loans;

  Loans& loans_;
  std::shared_ptr<void> ownResult_;
  Loan* next_ = nullptr;
  Loan** link_ = nullptr;
};

class Loans {
 public:
  /// For after finalising. Those would keep the interpreter's memory, and so themselves, for good.
  void dropOwnResults() noexcept;
  /// Deletes those that are left. No code of the interpreter may run any more.
  void callIn() noexcept;

 private:
  friend class Loan;

  /// A forked child leaves the list alone, since the lock's holder may not be there.
  const HomeProcess home_{};
  std::mutex mutex_;
  Loan* first_ = nullptr;
};

}  // namespace pyplex::detail
