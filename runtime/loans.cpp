#include "runtime/loans.h"

#include <utility>

namespace pyplex::detail {

Loan::Loan(Loans& loans, std::shared_ptr<void> ownResult) noexcept
    : loans_(loans), ownResult_(std::move(ownResult)), link_(&loans.first_) {
  if (loans.home_.wasLeft()) return;
  const std::lock_guard lock(loans.mutex_);
  next_ = std::exchange(loans.first_, this);
  if (next_ != nullptr) next_->link_ = &next_;
}

Loan::~Loan() {
  if (loans_.home_.wasLeft()) return;
  const std::lock_guard lock(loans_.mutex_);
  *link_ = next_;
  if (next_ != nullptr) next_->link_ = link_;
}

void Loans::dropOwnResults() noexcept {
  const std::lock_guard lock(mutex_);
  for (Loan* loan = first_; loan != nullptr; loan = loan->next_) loan->ownResult_.reset();
}

void Loans::callIn() noexcept {
  while (!home_.wasLeft()) {
    std::unique_lock lock(mutex_);
    Loan* loan = first_;
    lock.unlock();
    if (loan == nullptr) return;
    delete loan;
  }
}

}  // namespace pyplex::detail
