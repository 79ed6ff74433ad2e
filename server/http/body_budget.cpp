#include "server/http/body_budget.h"

#include <string>

#include "server/errors.h"

namespace pyplex::server {

BodyBudget::Share& BodyBudget::Share::operator=(Share&& other) noexcept {
  if (this == &other) return *this;
  release();
  budget_ = other.budget_;
  bytes_ = std::exchange(other.bytes_, 0);
  return *this;
}

void BodyBudget::Share::check(std::size_t used, std::size_t bytes) const {
  const std::size_t others = used - bytes_;
  if (others == 0 || others + bytes <= budget_->limit_) return;
  throw RequestError(std::string("the bodies of ") + budget_->owners_ +
                         " would pass the limit of " + std::to_string(budget_->limit_) +
                         " bytes (--max-total-body-mib). Try again later",
                     ErrorKind::Unavailable);
}

void BodyBudget::Share::checkRoomFor(std::size_t bytes) const {
  if (budget_ != nullptr && bytes > bytes_) check(budget_->used_, bytes);
}

void BodyBudget::Share::growTo(std::size_t bytes) {
  if (budget_ == nullptr || bytes <= bytes_) return;
  std::size_t used = budget_->used_;
  do {
    check(used, bytes);
  } while (!budget_->used_.compare_exchange_weak(used, used + (bytes - bytes_)));
  bytes_ = bytes;
}

void BodyBudget::Share::setTo(std::size_t bytes) noexcept {
  if (budget_ == nullptr || bytes == bytes_) return;
  // To shrink, the unsigned difference wraps around.
  budget_->used_ += bytes - std::exchange(bytes_, bytes);
}

}  // namespace pyplex::server
