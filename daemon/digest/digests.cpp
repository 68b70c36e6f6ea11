#include "digest/digests.hpp"

#include <fmt/format.h>

#include "os/quantity.hpp"

namespace gpulog {

std::string Digests::id_of(const Ring& ring) { return fmt::format("{:016x}-{}", ring.session, ring.peer.uid); }

std::shared_ptr<Digests::Entry> Digests::find(u32 uid, const std::string& id) const {
  const std::scoped_lock lock{mutex_};
  const auto user = users_.find(uid);
  return user == users_.end() || !user->second.runs.contains(id) ? nullptr : user->second.runs.at(id);
}

bool Digests::look_at(const std::string& id, const std::function<bool(u32)>& is_allowed,
                      const std::function<void(const Digest&)>& use) const {
  const auto uid = whole_number_in<u32>(std::string_view{id}.substr(id.find('-') + 1));
  const std::shared_ptr<Entry> entry = uid && is_allowed(*uid) ? find(*uid, id) : nullptr;
  if (!entry) return false;
  const std::scoped_lock lock{entry->digest.mutex};
  use(entry->digest);
  return true;
}

/// Finished runs give way, the healthy and the old first: with most of their plots as soon as a live run could be
/// refused any, and with their verdicts only when room is short.
void Digests::User::make_room() {
  std::vector<std::shared_ptr<Entry>> finished;
  for (const auto& [id, entry] : runs) {
    if (entry->finished) finished.push_back(entry);
  }
  std::ranges::sort(finished, std::greater{},
                    [](const auto& each) { return std::pair{each->had_trouble, *each->finished}; });
  for (const auto& entry : finished | std::views::reverse) {
    if (allowance->used_share() < 0.35) break;
    const std::scoped_lock lock{entry->digest.mutex};
    entry->digest.keep_first_fields();
  }
  for (; finished.size() > kMostFinishedPerUser || (!finished.empty() && allowance->used_share() > 0.8);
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

/// Copying a large job's series takes a while, and the drain waits for the digest's lock.
void Digests::Entry::update(bool is_last) {
  std::unique_lock lock{digest.mutex};
  const std::shared_ptr<const JobSeries> source = is_last ? std::exchange(series, nullptr) : series;
  lock.unlock();
  if (!source) return;
  JobSnapshot job = source->snapshot(Runs::kLatest);
  job.live = !is_last;
  lock.lock();
  if (is_last || series) digest.update(job);
}

void Digests::finish(const Ring& ring) {
  const std::shared_ptr<Entry> entry = find(ring.peer.uid, id_of(ring));
  if (!entry) return;
  entry->update(true);
  const std::scoped_lock locks{mutex_, entry->digest.mutex};
  entry->finished = Clock::now();
  entry->had_trouble = entry->digest.has_trouble();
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
    user.make_room();
  }
  std::erase_if(users_, [](const auto& user) { return user.second.runs.empty(); });
  return !expired.empty();
}

void Digests::visit(const std::function<bool(u32)>& wanted, const std::function<void(const Digest&, u32)>& use) const {
  std::vector<std::pair<u32, std::shared_ptr<Entry>>> chosen;
  {
    const std::scoped_lock lock{mutex_};
    for (const auto& [uid, user] : users_) {
      for (const auto& [id, entry] : user.runs) {
        if (wanted(uid)) chosen.emplace_back(uid, entry);
      }
    }
  }
  for (const auto& [uid, entry] : chosen) {
    entry->update(false);
    const std::scoped_lock lock{entry->digest.mutex};
    use(entry->digest, uid);
  }
}

}  // namespace gpulog
