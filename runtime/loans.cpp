#include "runtime/loans.h"

#include <utility>

namespace pyplex::detail {

Loan::Loan(Loans& loans) noexcept : loans_(loans), link_(&loans.first_) {
  const std::lock_guard lock(loans.mutex_);
  next_ = std::exchange(loans.first_, this);
  if (next_ != nullptr) next_->link_ = &next_;
}

Loan::~Loan() {
  const std::lock_guard lock(loans_.mutex_);
  *link_ = next_;
  if (next_ != nullptr) next_->link_ = link_;
}

void Loans::callIn() noexcept {
  for (;;) {
    std::unique_lock lock(mutex_);
    Loan* loan = first_;
    lock.unlock();
    if (loan == nullptr) return;
    delete loan;
  }
}

}  // namespace pyplex::detail
