// The limit on the memory of all the request bodies in flight.
#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace pyplex::server {

/// Any thread may use it. It must outlive its shares.
class BodyBudget {
 public:
  /// One request's bytes, until it is destroyed or assigned to. One thread at a time may use it.
  /// A request that is alone always fits, since trying again could not help it.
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
    void release() noexcept;

   private:
    void check(std::size_t used, std::size_t bytes) const;

    BodyBudget* budget_ = nullptr;
    std::size_t bytes_ = 0;
  };

  explicit BodyBudget(std::size_t limit) noexcept : limit_(limit) {}

  std::size_t used() const noexcept { return used_; }

 private:
  const std::size_t limit_;
  std::atomic<std::size_t> used_{0};
};

}  // namespace pyplex::server
