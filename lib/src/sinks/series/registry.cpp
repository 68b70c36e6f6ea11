#include "sinks/series/registry.hpp"

namespace gpulog {

auto Registry::User::with(JobSeries& job, const auto& change) {
  const std::scoped_lock lock{job.mutex};
  used -= job.cost();
  auto result = change();
  used += job.cost();
  return result;
}

/// Gives up the least valuable thing that a series of this rank may displace. Returns false if there is none.
bool Registry::User::free_some(Rank rank) {
  const auto change_first = [this](const auto& test, void (JobSeries::*change)()) {
    const auto found = std::ranges::find_if(jobs, [&test](const auto& entry) { return test(entry.second); });
    return found != jobs.end() && with(*found->second.series, [&] { return (*found->second.series.*change)(), true; });
  };
  const auto has_figures = [](const Job& job) { return job.series->has_figures(); };
  if (change_first([&](const Job& job) { return job.finished && has_figures(job); }, &JobSeries::remove_newest_figure))
    return true;
  if (rank == Rank::kFigures) return false;

  const auto oldest = std::ranges::min_element(
      jobs, {}, [](const auto& entry) { return entry.second.finished.value_or(Clock::time_point::max()); });
  if (oldest->second.finished) {
    used -= oldest->second.series->cost();
    jobs.erase(oldest);
    return true;
  }
  return change_first([](const Job& job) { return job.series->has_earlier_runs(); }, &JobSeries::remove_earlier_runs) ||
         change_first(has_figures, &JobSeries::remove_newest_figure);
}

std::shared_ptr<Registry::Lease> Registry::lease(const Ring& ring) {
  Labels labels = ring.labels;
  labels["user"] = ring.peer.user;
  const std::scoped_lock lock{mutex_};
  // Two uids can have one name, and equal labels would spoil the whole scrape.
  const auto is_taken = [&] {
    return std::ranges::any_of(users_, [&](const auto& user) {
      const auto found = user.second.jobs.find(labels);
      return found != user.second.jobs.end() && (!found->second.finished || user.first != ring.peer.uid);
    });
  };
  for (u32 replica = 1; is_taken(); ++replica) labels["replica"] = std::to_string(replica);
  User& user = users_[ring.peer.uid];
  if (!user.jobs.contains(labels)) user.jobs.emplace(labels, Job{std::make_shared<JobSeries>(labels), clock_()});
  Job& job = user.jobs.at(labels);
  user.used -= job.series->cost();
  job.series->begin_run(ring);
  user.used += job.series->cost();
  auto lease = std::make_shared<Lease>(*this, ring.peer.uid, job.series);
  job.finished.reset();  // Last, since all else can run out of memory.
  return lease;
}

void Registry::release(u32 uid, JobSeries& job) {
  const std::scoped_lock lock{mutex_};
  job.end_run();
  users_.at(uid).jobs.at(job.labels()).finished = clock_();
}

std::shared_ptr<Series> Registry::find_or_add(u32 uid, JobSeries& job, SeriesKey key, Rank rank) {
  const std::scoped_lock lock{mutex_};
  User& user = users_.at(uid);
  if (auto known = user.with(job, [&] { return job.find(key); })) return known;
  const auto fits = [&] { return user.used + cost_of(*key.family) <= limit_; };
  while (!fits() && user.free_some(rank)) {
  }
  if (fits() || rank == Rank::kEssential) return user.with(job, [&] { return job.add(std::move(key), rank); });
  if (user.with(job, [&] { return job.note_refusal(key); }) && on_refusal_) on_refusal_();
  return nullptr;
}

const Family& Registry::family_of(const Export& wish) {
  const std::scoped_lock lock{mutex_};
  const auto found = std::ranges::find(wished_, wish, &std::pair<Export, Family>::first);
  if (found != wished_.end()) return found->second;
  auto& [kept, family] = wished_.emplace_back(wish, Family{});
  return family = {kept.metric,
                   kept.type == Export::Type::kGauge     ? Family::Type::kGauge
                   : kept.type == Export::Type::kCounter ? Family::Type::kCounter
                                                         : Family::Type::kHistogram,
                   "A field, named by a rule in gpulogd's configuration.", family::kOfField, kept.buckets};
}

std::vector<JobSnapshot> Registry::snapshot(Runs runs, const UserFilter& wanted) const {
  std::vector<std::shared_ptr<JobSeries>> jobs;
  {
    const std::scoped_lock lock{mutex_};
    for (const auto& [owner, user] : users_) {
      if (wanted && !wanted(owner)) continue;
      for (const auto& [labels, job] : user.jobs) jobs.push_back(job.series);
    }
  }
  std::ranges::sort(jobs, {}, &JobSeries::labels);
  std::vector<JobSnapshot> copies;
  copies.reserve(jobs.size());
  for (const auto& job : jobs) copies.push_back(job->snapshot(runs));
  return copies;
}

std::size_t Registry::count_jobs(const UserFilter& wanted) const {
  const std::scoped_lock lock{mutex_};
  std::size_t count = 0;
  for (const auto& [owner, user] : users_) count += wanted(owner) ? user.jobs.size() : 0;
  return count;
}

bool Registry::any(const std::function<bool(const Ring&, bool)>& test) const {
  const std::scoped_lock lock{mutex_};
  return std::ranges::any_of(users_ | std::views::values, [&test](const User& user) {
    return std::ranges::any_of(user.jobs | std::views::values, [&test](const Job& job) {
      return test(job.series->producer(), job.finished.has_value());
    });
  });
}

bool Registry::expire(Clock::duration age) {
  std::vector<std::shared_ptr<JobSeries>> expired;  // Freed after the lock, since a large job takes milliseconds.
  const std::scoped_lock lock{mutex_};
  for (User& user : users_ | std::views::values) {
    std::erase_if(user.jobs, [&](const auto& entry) {
      const Job& job = entry.second;
      if (!job.finished || clock_() - *job.finished < age) return false;
      user.used -= expired.emplace_back(job.series)->cost();
      return true;
    });
  }
  std::erase_if(users_, [](const auto& entry) { return entry.second.jobs.empty(); });
  return !expired.empty();
}

void Registry::set_limit(u64 series_per_user, std::function<void()> on_refusal) {
  const std::scoped_lock lock{mutex_};
  limit_ = series_per_user;
  on_refusal_ = std::move(on_refusal);
}

u64 Registry::used_by(u32 uid) const {
  const std::scoped_lock lock{mutex_};
  return users_.contains(uid) ? users_.at(uid).used : 0;
}

}  // namespace gpulog
