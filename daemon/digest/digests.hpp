// The digests of the daemon's runs, live and lately finished.
#pragma once

#include "digest/digest.hpp"

namespace gpulog {

class Digests {
 public:
  static constexpr u64 kBytesPerUser = 256 << 20;
  static constexpr std::size_t kMostFinishedPerUser = 512;

  /// A session that comes back goes on with its digest.
  std::shared_ptr<Digest> begin(const Ring& ring, std::shared_ptr<const JobSeries> series);

  /// Takes the last word from its series, which the next run with its labels will reuse.
  void finish(const Ring& ring);

  /// Returns whether it has forgotten any.
  bool expire(Clock::duration age);

  /// Calls `use` with the digests of the users who are `wanted`, each up to date, and with its owner. It is locked
  /// meanwhile, which holds its job's records back, so copy what is to be sorted or formatted at length.
  void visit(const std::function<bool(u32 uid)>& wanted, const std::function<void(const Digest&, u32 uid)>& use) const;

  /// The same for one, as the last visit left it. Returns false if there is none whose user `is_allowed`.
  bool look_at(const std::string& id, const std::function<bool(u32 uid)>& is_allowed,
               const std::function<void(const Digest&)>& use) const;

  static std::string id_of(const Ring& ring);

 private:
  struct Entry {
    Entry(Digest::About about, std::shared_ptr<Allowance> allowance) : digest{std::move(about), std::move(allowance)} {}

    void update(bool is_last);

    Digest digest;
    std::shared_ptr<const JobSeries> series;  ///< Under the digest's lock. Null once it has finished.
    std::optional<Clock::time_point> finished;
    bool had_trouble = false;
  };
  struct User {
    std::shared_ptr<Allowance> allowance = std::make_shared<Allowance>(kBytesPerUser);
    std::map<std::string, std::shared_ptr<Entry>> runs;

    void make_room();
  };

  [[nodiscard]] std::shared_ptr<Entry> find(u32 uid, const std::string& id) const;

  mutable std::mutex mutex_;
  std::map<u32, User> users_;
};

}  // namespace gpulog
