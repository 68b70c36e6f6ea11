// The registry's runs, and who gives way at the limit.
#include "sinks/series/registry.hpp"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "logs/incident_ration.hpp"
#include "sinks/series/gpu_time.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using Lease = std::shared_ptr<Registry::Lease>;

Ring ring_of(const std::string& app, u32 uid = 1) {
  return {.peer = {"host", std::to_string(uid), uid}, .labels = {{"app", app}}};
}

std::shared_ptr<Series> add(const Lease& lease, const std::string& name, Rank rank = Rank::kLogged,
                            const Family& family = family::kCounted) {
  return lease->series({&family, "", {name}}, rank);
}

std::vector<std::string> shown(const Registry& registry, Runs runs = Runs::kAll) {
  std::vector<std::string> lines;
  for (const JobSnapshot& job : registry.snapshot(runs)) {
    for (const Sample& sample : job.samples)
      lines.push_back(job.labels.at("app") + ' ' + sample.key->labels[0] + '=' +
                      std::to_string(as_count(sample.number().value_or(0))));
  }
  return lines;
}

TEST(Registry, ARerunAddsToCountersDropsGaugesAndTakesNoMoreRoom) {
  Registry registry;
  for (int run = 0; run < 200; ++run) {
    const Lease lease = registry.lease(ring_of("a"));
    std::get<Counter>(add(lease, "n")->state).total += 2;
    if (run != 0) continue;
    std::get<Counter>(add(lease, "once")->state).total += 1;
    std::get<Gauge>(add(lease, "gauge", Rank::kLogged, family::kFill)->state).value = 42;
  }
  EXPECT_THAT(shown(registry), ElementsAre("a n=400", "a once=1"));
  EXPECT_THAT(shown(registry, Runs::kLatest), ElementsAre("a n=2"));
  EXPECT_EQ(registry.used_by(1), 2U);
}

TEST(Registry, PastTheLimitOnlyFurtherSeriesAreRefusedAndEachIsCountedOnce) {
  Registry registry;
  int refusals = 0;
  registry.set_limit(2, [&refusals] { ++refusals; });
  const Lease lease = registry.lease(ring_of("a"));
  const auto first = add(lease, "1");
  EXPECT_TRUE(add(lease, "2"));
  EXPECT_FALSE(add(lease, "3") || add(lease, "3") || add(lease, "4", Rank::kLogged, family::kValue));
  EXPECT_EQ(add(lease, "1"), first);
  EXPECT_EQ(refusals, 2);
  EXPECT_EQ(lease->job()->unreported_drops, 1 + cost_of(family::kValue));
  EXPECT_TRUE(add(lease, "losses", Rank::kEssential));
  EXPECT_TRUE(add(registry.lease(ring_of("a", 2)), "another user's"));
}

TEST(Registry, FiguresTakeSpareRoomOnlyAndGiveItBackEvenToAnotherJob) {
  Registry registry;
  registry.set_limit(3);
  add(registry.lease(ring_of("finished")), "loss");
  const Lease model = registry.lease(ring_of("model"));
  for (const char* name : {"w1", "w2", "w3"}) add(model, name, Rank::kFigures);
  EXPECT_THAT(shown(registry), ElementsAre("finished loss=0", "model w1=0", "model w2=0"));

  const Lease other = registry.lease(ring_of("other"));
  add(other, "x"), add(other, "y");
  EXPECT_THAT(shown(registry), ElementsAre("model w1=0", "other x=0", "other y=0"));
  EXPECT_EQ(model->job()->unreported_drops, 2U);
}

TEST(Registry, AFinishedJobGoesAfterItsTimeAndALiveTwinGetsAReplica) {
  Clock::time_point now;
  Registry registry{[&now] { return now; }};
  const Lease live = registry.lease(ring_of("a"));
  add(registry.lease(ring_of("a")), "n");
  EXPECT_EQ(registry.snapshot(Runs::kAll).at(0).labels.at("replica"), "1");
  now += 299s;
  EXPECT_FALSE(registry.expire(5min));
  now += 1s;
  EXPECT_TRUE(registry.expire(5min));
  EXPECT_EQ(registry.snapshot(Runs::kAll).size(), 1U);
  EXPECT_EQ(registry.used_by(1), 0U);
}

TEST(Registry, ARuleThatChangesATypeReplacesTheSeries) {
  Registry registry;
  const Lease lease = registry.lease(ring_of("a"));
  const auto gauge = add(lease, "k", Rank::kLogged, lease->family_of({"size", Export::Type::kGauge}));
  add(lease, "k", Rank::kLogged, lease->family_of({"size", Export::Type::kHistogram, {1, 2}}));
  EXPECT_TRUE(std::holds_alternative<Gauge>(gauge->state)) << "a feed of the old rules may still write to it";
  EXPECT_EQ(registry.snapshot(Runs::kAll).at(0).samples.size(), 1U);
  EXPECT_EQ(registry.used_by(1), 5U);
}

RC_GTEST_PROP(Registry, WhatIsChargedIsWhatIsShownAndStaysWithinTheLimit, ()) {
  Registry registry;
  registry.set_limit(20);
  std::array<Lease, 3> leases;
  for (int step = 0; step < 100; ++step) {
    Lease& lease = leases.at(*rc::gen::element(0U, 1U, 2U));
    if (*rc::gen::element(0, 1, 2, 3, 4, 5, 6) == 0) lease.reset();
    if (!lease) lease = registry.lease(ring_of(*rc::gen::element("a", "b", "c", "d")));
    add(lease, *rc::gen::element("1", "2", "3", "4", "5"), *rc::gen::element(Rank::kFigures, Rank::kLogged),
        **rc::gen::element(&family::kCounted, &family::kValue, &family::kValues));
    u64 cost = 0;
    for (const JobSnapshot& job : registry.snapshot(Runs::kAll)) {
      for (const Sample& sample : job.samples) cost += cost_of(*sample.key->family);
    }
    RC_ASSERT(cost == registry.used_by(1));
    RC_ASSERT(cost <= 20U);
  }
}

TEST(IncidentRation, ARecurringCheckOrACrashLoopTakesLittleAndHidesNoOtherIncident) {
  IncidentRations rations;
  const Site recurring{.kind = Kind::kFailedCheck, .line = 1};
  const Site death{.kind = Kind::kEvent, .name = "producer_died"};
  u64 checks = 0;
  u64 deaths = 0;
  Clock::time_point now;
  for (; now <= Clock::time_point{3min}; now += 1s) {
    const auto ration = rations.of(ring_of("loop"), now);
    checks += ration->admits(recurring, now) ? 1 : 0;
    deaths += ration->admits(death, now) ? 1 : 0;
  }
  EXPECT_EQ(checks, IncidentRation::kEachCheck.first);
  EXPECT_EQ(deaths, IncidentRation::kEachEvent.first + 2);
  EXPECT_TRUE(rations.of(ring_of("loop"), now)->admits({.kind = Kind::kFailedCheck, .line = 2}, now));
  EXPECT_TRUE(rations.of(ring_of("other"), now)->admits(death, now));
}

TEST(KernelClass, GoesByWholeWords) {
  using enum KernelClass;
  for (const auto& [name, expected] :
       std::map<std::string, KernelClass>{{"ampere_sgemm_128x64_tn", kProduct},
                                          {"cutlass_80_tensorop_s1688gemm_64x64", kProduct},
                                          {"cublasLt::splitKreduce_kernel", kProduct},
                                          {"sm90_xmma_wgrad_implicit", kProduct},
                                          {"ncclDevKernel_AllGather", kCollective},
                                          {"one_shot_all_reduce", kCollective},
                                          {"fmha_cutlassF_bf16", kAttention},
                                          {"flashinfer::BatchDecodeWithPagedKVCacheKernel", kAttention},
                                          {"small_reduce_kernel", kOther},
                                          {"sync_clear", kOther},
                                          {"fused_grad_clip", kOther},
                                          {"image_mm", kOther},
                                          {"flashinfer::norm::RMSNormKernel", kOther}})
    EXPECT_EQ(class_of_kernel(name), expected) << name;
}

RC_GTEST_PROP(Coverage, CountsEachMomentOnceInAnyOrder, ()) {
  Coverage coverage;
  std::set<u64> moments;
  u64 sum = 0;
  for (int i = 0; i < 30; ++i) {
    const u64 start = *rc::gen::resize(100, rc::gen::inRange<u64>(0, 200));
    const u64 end = start + *rc::gen::resize(100, rc::gen::inRange<u64>(1, 20));
    for (u64 moment = start; moment < end; ++moment) moments.insert(moment);
    sum += coverage.add(start, end);
    RC_ASSERT(sum == moments.size() && coverage.extent_ns() == *moments.rbegin() + 1 - *moments.begin());
  }
}

}  // namespace
}  // namespace gpulog
