#include "digest/digests.hpp"

#include <fmt/format.h>

namespace gpulog {
namespace {

std::string id_of(const Ring& ring) { return fmt::format("{:016x}-{}", ring.session, ring.peer.uid); }

}  // namespace

Digests::Entry* Digests::find(const Ring& ring) const {
  const auto user = users_.find(ring.peer.uid);
  if (user == users_.end()) return nullptr;
  const auto run = user->second.runs.find(id_of(ring));
  return run == user->second.runs.end() ? nullptr : run->second.get();
}

double Digests::steps_per_second(const Ring& ring) const {
  const std::scoped_lock lock{mutex_};
  const Entry* entry = find(ring);
  if (entry == nullptr) return 0;
  const std::scoped_lock digest_lock{entry->digest.mutex};
  return entry->digest.steps_per_second();
}

/// Finished runs give way, the healthy and the old first.
void Digests::User::make_room() {
  std::vector<std::shared_ptr<Entry>> finished;
  for (const auto& [id, entry] : runs) {
    if (entry->finished) finished.push_back(entry);
  }
  std::ranges::sort(finished, std::greater{},
                    [](const auto& each) { return std::pair{each->had_trouble, *each->finished}; });
  for (; finished.size() > kMostFinishedPerUser || (!finished.empty() && allowance->used_share() > 0.7);
       finished.pop_back())
    runs.erase(finished.back()->digest.about().id);
}

std::shared_ptr<Digest> Digests::begin(const Ring& ring, std::shared_ptr<const JobSeries> series) {
  Digest::About about{id_of(ring), series->labels(), std::to_string(ring.pid),
                      ring.device.contains("name") ? ring.device.at("name") : "", unix_time_ns()};
  const std::scoped_lock lock{mutex_};
  User& user = users_[ring.peer.uid];
  user.make_room();
  const auto fresh = std::make_shared<Entry>(about, user.allowance);
  const std::shared_ptr<Entry> entry = user.runs.try_emplace(about.id, fresh).first->second;
  entry->finished.reset();
  const std::scoped_lock digest_lock{entry->digest.mutex};
  entry->series = std::move(series);
  return {entry, &entry->digest};
}

void Digests::finish(const Ring& ring) {
  const std::scoped_lock lock{mutex_};
  Entry* found = find(ring);
  if (found == nullptr || found->finished) return;
  Entry& entry = *found;
  const std::scoped_lock digest_lock{entry.digest.mutex};
  entry.finished = Clock::now();
  JobSnapshot last = std::exchange(entry.series, nullptr)->snapshot(Runs::kLatest);
  last.live = false;
  entry.digest.update(last);
  entry.had_trouble = entry.digest.has_trouble();
}

bool Digests::expire(Clock::duration age) {
  std::vector<std::shared_ptr<Entry>> expired;  // Freed after the lock.
  const std::scoped_lock lock{mutex_};
  for (User& user : users_ | std::views::values) {
    std::erase_if(user.runs, [&](const auto& run) {
      const bool is_old = run.second->finished && Clock::now() - *run.second->finished >= age;
      if (is_old) expired.push_back(run.second);
      return is_old;
    });
  }
  std::erase_if(users_, [](const auto& user) { return user.second.runs.empty(); });
  return !expired.empty();
}

void Digests::visit(const std::function<bool(u32, const std::string&)>& wanted,
                    const std::function<void(const Digest&, u32)>& use) const {
  std::vector<std::pair<u32, std::shared_ptr<Entry>>> chosen;
  {
    const std::scoped_lock lock{mutex_};
    for (const auto& [uid, user] : users_) {
      for (const auto& [id, entry] : user.runs) {
        if (wanted(uid, id)) chosen.emplace_back(uid, entry);
      }
    }
  }
  for (const auto& [uid, entry] : chosen) {
    const std::scoped_lock lock{entry->digest.mutex};
    if (entry->series) entry->digest.update(entry->series->snapshot(Runs::kLatest));
    use(entry->digest, uid);
  }
}

}  // namespace gpulog
