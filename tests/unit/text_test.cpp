// Text against the C library, and JSON against a parser.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <boost/json/parse.hpp>
#include <cmath>

#include "inject/kernel_names.hpp"
#include "reader/decode/instance_name.hpp"
#include "sinks/series/series.hpp"
#include "support/hand_made_ring.hpp"

namespace gpulog::testing {
namespace {

template <class... Values>
std::string text_of(abi::Syntax syntax, const std::string& format, const Values&... values) {
  HandMadeRing ring;
  ring.write(syntax, format, values...);
  return ring.read().at(0);
}

template <class... Values>
void expect_like_printf(const std::string& format, const Values&... values) {
  char expected[4096];
  const int length = std::snprintf(expected, sizeof expected, format.c_str(), values...);
  RC_ASSERT(text_of(abi::Syntax::kPrintf, format, values...) ==
            escaped({expected, static_cast<std::size_t>(length)}, Escaping::kTerminal));
}

/// "a%", then any flags, width and precision, often none.
std::string any_conversion(const char* allowed_flags, bool precision = true) {
  std::string format = "a%";
  if (*rc::gen::arbitrary<bool>()) {
    for (const char flag : std::string_view{allowed_flags})
      format += *rc::gen::arbitrary<bool>() ? std::string{flag} : "";
    format += *rc::gen::element("", "1", "7", "30");
  }
  return format + (precision ? *rc::gen::element("", "", ".", ".0", ".3", ".17", ".40") : "");
}

double any_double() {
  return *rc::gen::oneOf(
      rc::gen::map(rc::gen::resize(100, rc::gen::arbitrary<u64>()), std::bit_cast<double, u64>),
      rc::gen::arbitrary<double>(),
      rc::gen::element<double>(0.0, -0.0, 0.5, 2.5, 1e5, 1e6, 1e-4, 999999.5, NAN, -NAN, INFINITY, -INFINITY));
}

RC_GTEST_PROP(Printf, IntegersMatchTheCLibrary, ()) {
  const auto bits =
      *rc::gen::oneOf(rc::gen::resize(100, rc::gen::arbitrary<u64>()), rc::gen::element<u64>(0, ~0ULL, 1ULL << 63));
  const std::string type = *rc::gen::element("d", "i", "u", "o", "x", "X");
  const std::string start = any_conversion("-+ #0");
  expect_like_printf(start + type, static_cast<int>(bits));
  expect_like_printf(start + type, static_cast<signed char>(bits));
  expect_like_printf(start + type, static_cast<u16>(bits));
  expect_like_printf(start + "hh" + type, static_cast<int>(bits));
  expect_like_printf(start + "h" + type, static_cast<u32>(bits));
  expect_like_printf(start + "ll" + type, static_cast<i64>(bits));
  expect_like_printf(start + "z" + type, static_cast<std::size_t>(bits));
}

RC_GTEST_PROP(Printf, RealsMatchTheCLibrary, ()) {
  for (const char* type : {"f", "F", "e", "E", "g", "G", "a", "lf"}) {
    expect_like_printf(any_conversion("-+ #0") + type, any_double());
    expect_like_printf(any_conversion("-+ #0") + type, static_cast<float>(std::clamp(any_double(), -1e38, 1e38)));
  }
}

RC_GTEST_PROP(Printf, StringsCharactersPointersAndStarsMatchTheCLibrary,
              (const std::string& text, char letter, u64 address)) {
  expect_like_printf(any_conversion("-") + "s%%", text.c_str());
  expect_like_printf(any_conversion("-", false) + "c.", letter);
  expect_like_printf(any_conversion("-", false) + "p", std::bit_cast<void*>(address));
  expect_like_printf("%*.*f|%0*d", *rc::gen::inRange(-9, 20), *rc::gen::inRange(-3, 9), 2.5, *rc::gen::inRange(-9, 20),
                     -7);
}

TEST(Escaping, EachByteIsSpeltTheSameAnywhereInALongText) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string alone(1, static_cast<char>(byte));
    for (std::size_t before = 0; before < 33; ++before) {
      const auto padded = [before](const std::string& text) {
        return fmt::format("{0:x<{1}}{2}{0:y<20}", "", before, text);
      };
      ASSERT_EQ(escaped(padded(alone), Escaping::kJson), padded(escaped(alone, Escaping::kJson)));
    }
  }
}

RC_GTEST_PROP(Json, AnyBytesGiveValidJsonAndNumbersReadBackExactly, (const std::string& text, i64 integer)) {
  const double real = any_double();
  const auto narrow = std::bit_cast<float>(*rc::gen::resize(100, rc::gen::arbitrary<u32>()));
  HandMadeRing ring;
  ring.write(abi::Syntax::kBraces, "\"\\\x01\xff {text} {:>9} {integer} {real} {narrow}", text, text, integer, real,
             narrow);
  const std::string shown = ring.read().at(0);
  RC_ASSERT(std::ranges::none_of(shown, [](unsigned char c) { return c != '\t' && (c < 0x20 || c == 0x7f); }));
  RC_ASSERT(valid_utf8(shown) == shown);

  const std::string line{ring.json.view()};
  const auto fields = boost::json::parse(line).at("fields");
  RC_ASSERT(std::string{fields.at("text").as_string()} == valid_utf8(text));
  RC_ASSERT(fields.at("integer").to_number<i64>() == integer);
  const auto digits_of = [&line](const std::string& key) {
    return line.c_str() + line.rfind('"' + key + "\":") + key.size() + 3;
  };
  RC_ASSERT((std::isfinite(real)
                 ? std::bit_cast<u64>(std::strtod(digits_of("real"), nullptr)) == std::bit_cast<u64>(real)
                 : fields.at("real").is_string()));
  RC_ASSERT(
      (std::isfinite(narrow) ? std::strtof(digits_of("narrow"), nullptr) == narrow : fields.at("narrow").is_string()));
}

TEST(Text, IntegersOf128Bits) {
  EXPECT_EQ(text_of(abi::Syntax::kBraces, "{} {:x}", static_cast<__int128_t>(__uint128_t{1} << 127), ~__uint128_t{0}),
            "-170141183460469231731687303715884105728 " + std::string(32, 'f'));
}

TEST(Text, HalvesFromSubnormalToInfinite) {
  const Site site;
  const auto value_of = [&site](u16 bits) {
    return Payload{site, {reinterpret_cast<const char*>(&bits), 2}}.as_float({abi::field_type('e'), 0});
  };
  EXPECT_EQ(value_of(0x0001), 0x1p-24F);
  EXPECT_EQ(value_of(0xfbff), -65504.0F);
  EXPECT_EQ(value_of(0x7c00), INFINITY);
  EXPECT_TRUE(std::isnan(value_of(0x7e01)));
}

TEST(Text, PyTorchsGeneralKernelsGoByTheirOperations) {
  const auto name_of = [](std::string signature) {
    for (std::size_t at = 0; (at = signature.find('@')) != std::string::npos;) signature.replace(at, 1, "at::native::");
    return readable_name(signature.c_str());
  };
  EXPECT_EQ(name_of("void @elementwise_kernel<128, 2, @gpu_kernel_impl_nocast<@BinaryFunctor<float, float, float, "
                    "@binary_internal::MulFunctor<float> > >(at::TensorIteratorBase&, @BinaryFunctor<float> "
                    "const&)::{lambda(int)#1}>(int, Other)"),
            "MulFunctor float (elementwise_kernel)");
  EXPECT_EQ(
      name_of("void @unrolled_elementwise_kernel<@direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}::"
              "operator()() const::{lambda(c10::BFloat16)#1}, std::array<char*, 2ul>, TrivialOffsetCalculator<1, "
              "unsigned int>, "
              "@memory::LoadWithCast<1> >(int)"),
      "direct_copy_kernel_cuda BFloat16 (unrolled_elementwise_kernel)");
  EXPECT_EQ(
      name_of("void @reduce_kernel<512, 1, @ReduceOp<float, @MeanOps<float, float>, unsigned int, float, 4> >(int)"),
      "MeanOps float (reduce_kernel)");
  EXPECT_EQ(name_of("void @(anonymous namespace)::vectorized_layer_norm_kernel<c10::BFloat16, float, true>(int)"),
            "vectorized_layer_norm_kernel<BFloat16, float, true>");
}

TEST(Text, KernelNamesAreReadableAndCapped) {
  EXPECT_EQ(readable_name("at::native::plain_elementwise_kernel(float*, int)"), "plain_elementwise_kernel");
  EXPECT_EQ(readable_name("_ZN12_GLOBAL__N_14gemmIfLi128EEEvPT_"), "gemm<float, 128>");
  EXPECT_EQ(readable_name("triton_poi_fused_0"), "triton_poi_fused_0");
  KernelNames names;
  for (std::size_t i = 0; i < KernelNames::kMaxNames; ++i) names.of(fmt::format("k{}", i).c_str());
  EXPECT_EQ(names.of("one_too_many"), KernelNames::kOthers);
  EXPECT_EQ(names.of("k7"), "k7");
}

RC_GTEST_PROP(Series, AWritersBucketIsTheOneThatPrometheusMeans, ()) {
  const double value = *rc::gen::arbitrary<bool>() ? any_double()
                                                   : std::ldexp(*rc::gen::element(1.0, 1.0000001, 0.9999999),
                                                                *rc::gen::resize(100, rc::gen::inRange(-23, 36)));
  RC_PRE(std::isfinite(value));
  auto histogram = std::get<Histogram>(initial_state(family::kObserved));
  histogram.observe(family::kObservationBounds, value);
  RC_ASSERT(histogram.buckets.at(abi::bucket_of(std::bit_cast<u64>(value))) == 1U);
  const auto narrow = static_cast<float>(value);
  RC_ASSERT(abi::bucket_of(std::bit_cast<u32>(narrow)) == abi::bucket_of(std::bit_cast<u64>(double{narrow})));
}

TEST(InstanceName, IsTheSameFromEachCompiler) {
  EXPECT_EQ(instance_name("run", "void Gemm<T>::run(int) [with int kTile = 64; T = float]"), "Gemm<float>::run<64>");
  EXPECT_EQ(instance_name("run", "void Gemm<float>::run(int) [kTile = 64]"), "Gemm<float>::run<64>");
  EXPECT_EQ(instance_name("f", "int* f(T ...) [with T = {int, char}; size_t = unsigned long]"), "f<int, char>");
  EXPECT_EQ(instance_name("f", "void f() [with T = <unnamed>::Tile<int>]"), "f<<unnamed>::Tile<int>>");
  EXPECT_EQ(instance_name("f", "void f() [with scalar_t = float]"), "f<float>");
  EXPECT_EQ(instance_name("f", ""), "");
}

TEST(Series, ASpikeShowsToEveryReaderForAMinuteAndThenGoes) {
  const auto period = [](int second) { return Range::period_of(Clock::time_point{std::chrono::seconds{second}}); };
  Range range;
  range.set(9, period(1007));
  range.set(1, period(1010));
  range.set(2, period(1010));
  for (const int second : {1010, 1010, 1071}) EXPECT_EQ(range.extremes(period(second)), std::pair(1.0, 9.0));
  EXPECT_EQ(range.extremes(period(1091)), std::pair(2.0, 2.0));
}

TEST(Series, TheP99OfDurationsIsWithinThreePercent) {
  auto durations = std::get<Durations>(initial_state(family::kKernelDuration));
  for (u64 i = 1; i <= 10'000; ++i) durations.observe_ns(i * 100);
  EXPECT_NEAR(durations.quantile(0.99), 990e-6, 30e-6);
  EXPECT_EQ(durations.least, 100e-9);
  EXPECT_EQ(durations.greatest, 1e-3);
}

}  // namespace
}  // namespace gpulog::testing
