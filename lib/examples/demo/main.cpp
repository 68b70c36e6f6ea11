// gpulog demo: see solver.hpp for the logging.
#include <charconv>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <thread>

#include "solver.hpp"

namespace {

constexpr const char* kUsage =
    "Runs a small solver that logs each step.\n"
    "Usage: gpulog demo [--cpu] [--steps N] [--rate N] [--fault nan|hang|crash]\n"
    "  --cpu      run on host threads, even where there is a GPU\n"
    "  --steps N  how many steps (default 2000)\n"
    "  --rate N   at most N steps a second\n"
    "  --fault F  go wrong at step 100, or half-way if that is sooner\n";

int positive(const std::string& option, const std::string& text) {
  int number = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 1)
    throw std::invalid_argument{option + " is \"" + text + "\", expected 1 to 2147483647"};
  return number;
}

demo::Fault fault_named(const std::string& name) {
  const std::map<std::string, demo::Fault> faults{
      {"nan", demo::Fault::kNan}, {"hang", demo::Fault::kHang}, {"crash", demo::Fault::kCrash}};
  if (!faults.contains(name)) throw std::invalid_argument{"--fault is \"" + name + "\", expected nan, hang or crash"};
  return faults.at(name);
}

}  // namespace

void demo::pace(const Options& options) {
  if (options.steps_per_second != 0)
    std::this_thread::sleep_for(std::chrono::duration<double>{1.0 / options.steps_per_second});
}

int main(int argc, char** argv) try {
  demo::Options options;
  gpulog::SessionOptions session_options;
#ifndef DEMO_HAS_KERNELS
  session_options.host_only = true;
#endif
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    const std::string option = argument.substr(0, argument.find('='));
    const auto value = [&] {
      return option != argument ? argument.substr(option.size() + 1) : i + 1 < argc ? argv[++i] : "";
    };
    if (option == "--cpu") {
      session_options.host_only = true;
    } else if (option == "--steps") {
      options.steps = positive(option, value());
    } else if (option == "--rate") {
      options.steps_per_second = positive(option, value());
    } else if (option == "--fault") {
      options.fault = fault_named(value());
    } else {
      const bool asked = option == "--help" || option == "-h";
      if (!asked) (void)std::fprintf(stderr, "gpulog demo: unknown option %s\n", option.c_str());
      (void)std::fputs(kUsage, asked ? stdout : stderr);
      return asked ? 0 : 2;
    }
  }

  const gpulog::Session session{"demo", session_options};
  gpulog::StepRing steps = demo::declare_records(session);

  std::printf("solving on %s\n", session.on_gpu()            ? "the GPU, as a CUDA graph"
                                 : session_options.host_only ? "host threads"
                                                             : "host threads, since there is no GPU to log from");
  if (options.fault == demo::Fault::kHang) std::puts("it will hang, and be reported after 5 s; stop it with Ctrl-C");
  (void)std::fflush(stdout);
#ifdef DEMO_HAS_KERNELS
  const double residual = session.on_gpu() ? demo::solve_on_gpu(steps, options) : demo::solve_on_host(steps, options);
#else
  const double residual = demo::solve_on_host(steps, options);
#endif
  std::printf("%d steps; the residual is %g\n", options.steps, residual);
  return 0;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "gpulog demo: %s\n", error.what());
  return 1;
}
