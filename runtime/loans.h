// What the host lends to an interpreter: tensors and functions. Python gives each back when it
// drops it, but finalising leaves some objects alive, and their loans have to be called in.
#pragma once

#include <mutex>

namespace pyplex::detail {

class Loans;

/// A base for objects that are made with `new`, and that Python deletes from any thread.
class Loan {
 public:
  explicit Loan(Loans& loans) noexcept;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  virtual ~Loan();

 private:
  friend class Loans;

  Loans& loans_;
  Loan* next_ = nullptr;
  Loan** link_ = nullptr;
};

class Loans {
 public:
  /// Deletes those that are left. No code of the interpreter may run any more.
  void callIn() noexcept;

 private:
  friend class Loan;

  std::mutex mutex_;
  Loan* first_ = nullptr;
};

}  // namespace pyplex::detail
