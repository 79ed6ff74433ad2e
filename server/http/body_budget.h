// The limit on the memory of all the bodies in flight. Requests have one budget and responses
// another, so that clients which do not read cannot keep the others from sending.
#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace pyplex::server {

/// Any thread may use it. It must outlive its shares.
class BodyBudget {
 public:
  /// One body's bytes, until it is destroyed or assigned to. One thread at a time may use it.
  /// A body that is alone always fits, since trying again could not help it.
  class Share {
   public:
    /// Belongs to no budget, and so has no limit.
    Share() noexcept = default;
    explicit Share(BodyBudget& budget) noexcept : budget_(&budget) {}
    Share(Share&& other) noexcept
        : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    Share& operator=(Share&& other) noexcept;
    ~Share() { release(); }

    /// Throws RequestError if growTo(bytes) would fail now. It reserves nothing, so that a client
    /// cannot shut out others by announcing a body that it does not send.
    void checkRoomFor(std::size_t bytes) const;
    /// Throws RequestError if the budget has no room, and then stays as it was.
    void growTo(std::size_t bytes);
    /// For memory that is taken already, and so counts whether or not there is room.
    void setTo(std::size_t bytes) noexcept;
    void release() noexcept { setTo(0); }

   private:
    void check(std::size_t used, std::size_t bytes) const;

    BodyBudget* budget_ = nullptr;
    std::size_t bytes_ = 0;
  };

  /// `owners` says whose bodies these are, for the error message.
  explicit BodyBudget(std::size_t limit, const char* owners = "the requests in flight") noexcept
      : limit_(limit), owners_(owners) {}

  std::size_t used() const noexcept { return used_; }

 private:
  const std::size_t limit_;
  const char* const owners_;
  std::atomic<std::size_t> used_{0};
};

}  // namespace pyplex::server
