// The public C++ interface, on host threads.
#define GPULOG_MIN_LEVEL GPULOG_LEVEL_DEBUG
#include <gmock/gmock.h>

#include <array>
#include <cstring>
#include <gpulog/gpulog.hpp>
#include <sstream>

namespace {

using gpulog::StepDeclaration;
using gpulog::StepLayout;
using testing::HasSubstr;
using testing::ThrowsMessage;

const gpulog::SessionOptions kHostOnly{true};

TEST(Declarations, BadOnesAreRefusedWithWhatIsWrong) {
  const gpulog::Collector session{kHostOnly};
  const auto expect_refusal = [&](const std::vector<StepDeclaration>& declarations, StepLayout layout,
                                  const char* reason) {
    EXPECT_THAT([&] { gpulog::StepRing(session, declarations, layout); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(reason)));
  };
  const StepDeclaration good{1, 2, "adam", "update", {"loss"}};
  expect_refusal({good, {1, 2, "sgd", "update", {}}}, {}, "duplicate: step record adam/update has them too");
  expect_refusal({good, {1, 3, "adam", "update", {}}}, {}, "declared twice");
  expect_refusal({{256, 0, "k", "r", {}}}, {}, "kernel id 256, record type 0, expected 0 to 255");
  expect_refusal({{0, -1, "k", "r", {}}}, {}, "expected 0 to 255");
  expect_refusal({good}, {0, 0, 2}, "out of range: types_per_kernel is 2");
  expect_refusal({good}, {0, 5, 3}, "out of range: records_per_step is 5");
  expect_refusal({good}, {1000}, "slots is 1000, expected a power of two");
  expect_refusal({good}, {0, 0, 0, 0, 0}, "first_step is 0");
  expect_refusal({{0, 0, "k", "r", {"a", "a"}}}, {}, "the field \"a\" twice");
  expect_refusal({{0, 0, "", "r", {}}}, {}, "has no name");
  expect_refusal({{0, 0, "k", "r", std::vector<const char*>(13, "x")}}, {}, "13 fields, expected at most 12");
  EXPECT_THROW(gpulog::Session("x", {true, gpulog::OnFull::kWait, 1000}), std::invalid_argument);
}

TEST(Collector, GivesTypedValuesInOrderAndRefusesTheWrongType) {
  gpulog::Collector collector{kHostOnly};
  GPULOG_WARN("{row} of {name} is {}", 7U, "matrix", 2.5F);
  const int line = __LINE__ - 1;
  GPULOG_INFO("second");
  const std::vector<gpulog::Message> messages = collector.take();
  ASSERT_EQ(messages.size(), 2U);
  const gpulog::Message& first = messages[0];
  EXPECT_EQ(std::tuple(first.text, first.level, first.file, first.line),
            std::tuple("7 of matrix is 2.5", gpulog::Level::kWarn, "api_test.cpp", static_cast<unsigned>(line)));
  EXPECT_EQ(std::tuple(first.get<unsigned>("row"), first.get<std::string>(1), first.get<float>(2)),
            std::tuple(7U, "matrix", 2.5F));
  EXPECT_THAT([&] { (void)first.get<int>(0); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("is uint32, not int32")));
  EXPECT_THROW((void)first.get<double>(2), std::invalid_argument);
  EXPECT_THROW((void)first.get<float>(3), std::out_of_range);
  EXPECT_TRUE(collector.take().empty());
}

TEST(Collector, MarksAnOverflowAndAccountsForIt) {
  gpulog::Collector collector{{true, gpulog::OnFull::kDrop, 256 << 10}};
  for (int i = 0; i < 200'000; ++i) GPULOG_INFO("{}", i);
  gpulog::u64 total = 0;
  for (const gpulog::Message& message : collector.take())
    total += message.event == "lost" ? message.get<gpulog::u64>("count") : 1;
  EXPECT_EQ(total, 200'000U);
}

TEST(Levels, ASiteThatIsOffEvaluatesNoArguments) {
  int evaluated = 0;
  GPULOG_ERROR("with no session {}", ++evaluated);
  gpulog::Collector collector{kHostOnly};
  GPULOG_DEBUG("{}", ++evaluated);
  GPULOG_STREAM(debug) << ++evaluated;
  GPULOG_CHECK(evaluated == 0, "{}", ++evaluated);
  collector.set_level(gpulog::Level::kTrace);
  GPULOG_TRACE("compiled out {}", ++evaluated);
  GPULOG_STREAM(trace) << ++evaluated;
  EXPECT_EQ(evaluated, 0);
  GPULOG_DEBUG("{}", ++evaluated);
  std::ostringstream text;
  collector.print(text);
  EXPECT_THAT(text.str(), testing::MatchesRegex("[0-9:.]+ DEBUG [^ ]+ api_test.cpp:[0-9]+ 1\n"));
}

TEST(Macros, EachIsOneStatement) {
  gpulog::Collector collector{kHostOnly};
  for (const bool flag : {true, false})
    if (flag)
      GPULOG_STREAM(info) << "then";
    else
      GPULOG_INFO("else");
  const auto messages = collector.take();
  EXPECT_EQ(std::pair(messages.at(0).text, messages.at(1).text), (std::pair<std::string, std::string>{"then", "else"}));
}

TEST(Watch, GivesTheFiguresOfAStridedArray) {
  gpulog::Collector collector{kHostOnly};
  const short values[] = {3, 100, -4, 100};
  gpulog::watch(collector, {{"even", values, {2}, {2}}});
  EXPECT_EQ(collector.take().at(0).text, "nan=0 inf=0 min=-4 max=3 mean=-0.5 l2=5 zeros=0 under_fp16=0 under_fp8=0");
  EXPECT_THROW(gpulog::watch(collector, {{"negative", values, {-1}}}), std::invalid_argument);
}

TEST(Sites, ANullOneWritesNothing) {
  gpulog::Collector collector{kHostOnly};
  gpulog_site_write(collector.handle(), nullptr, "", 0);
  gpulog_site_launch(collector.handle(), nullptr, nullptr, 0, nullptr, nullptr);
  EXPECT_TRUE(collector.take().empty());
}

TEST(StepRing, RecordsThatAnOwnWriterGotWrongAreCounted) {
  for (const bool wrong_magic : {false, true}) {
    gpulog::Collector collector{kHostOnly};
    {
      const gpulog::StepRing ring{collector, {{0, 0, "k", "r", {}}}, {1024, 1, 1, 0xfeed}};
      for (unsigned step = 1; step <= 3; ++step) {
        gpulog::abi::StepRecord record{};
        record.magic = wrong_magic ? 0xbeef : 0xfeed;
        record.step = step;
        record.check = wrong_magic ? 0 : 1;
        std::array<gpulog::u64, 8> words{};
        std::memcpy(words.data(), &record, sizeof record);
        for (std::size_t i = 8; i-- != 0;)
          __atomic_store_n(reinterpret_cast<gpulog::u64*>(ring.records() + step) + i, words.at(i), __ATOMIC_RELEASE);
      }
    }
    gpulog::u64 lost = 0;
    for (const gpulog::Message& message : collector.take()) lost += message.get<gpulog::u64>("count");
    EXPECT_EQ(lost, 3U);
  }
}

TEST(Sites, TenThousandAreToldApart) {
  const gpulog::Collector collector{kHostOnly};
  for (unsigned i = 0; i < 10'000; ++i) {
    const gpulog_site_description description{0, 2, "many.cu", i, "kernel", "", "{line}", "I"};
    gpulog_site* site = gpulog_site_create(&description);
    ASSERT_EQ(gpulog_site_write(collector.handle(), site, &i, sizeof i), 1);
    gpulog_site_destroy(site);
  }
  unsigned matching = 0;
  gpulog_collect(
      collector.handle(),
      [](const gpulog_record* record, void* count) {
        *static_cast<unsigned*>(count) += std::to_string(record->line) == record->message ? 1 : 0;
      },
      &matching);
  EXPECT_EQ(matching, 10'000U);
}

}  // namespace
