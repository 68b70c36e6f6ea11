// gpulog trace
#include "cli/trace.hpp"

#include <fmt/format.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cmath>
#include <csignal>

#include "cli/client.hpp"
#include "reader/decode/clock.hpp"
#include "transport/socket.hpp"

namespace gpulog {

namespace json = boost::json;

TraceInProgress::TraceInProgress(TraceFile file, const TraceOptions& options, Fd control)
    : file_{std::move(file)},
      stream_{std::move(control),
              json::serialize(json::object{
                  {"command", "trace"}, {"app", options.app}, {"rank", options.rank}, {"pid", options.pid}}),
              trace_} {
  const json::object reply = json::parse(stream_.reply()).as_object();
  if (reply.contains("error")) throw std::runtime_error{text_at(reply, "error")};
  sessions_ = reply.at("sessions").to_number<u64>();
}

std::string TraceInProgress::write() {
  const std::string problem = stream_.finish();
  return file_.write(trace_) + problem;
}

int take_trace(const TraceOptions& options) {
  if (std::isnan(options.seconds)) throw std::runtime_error{"--seconds takes a number"};
  sigset_t endings;
  sigemptyset(&endings);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&endings, signal);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  std::string socket;
  TraceInProgress trace{TraceFile{options.file}, options, connect_to_control(socket)};
  if (trace.sessions() == 0) throw std::runtime_error{"no running job matches; `gpulog status` lists them"};

  const Clock::time_point began = Clock::now();
  const timespec moment{0, 10'000'000};
  while (Clock::now() - began < std::chrono::duration<double>{options.seconds} && !trace.has_ended() &&
         sigtimedwait(&endings, nullptr, &moment) < 0) {
  }
  pthread_sigmask(SIG_UNBLOCK, &endings, nullptr);
  fmt::print("{}", trace.write());
  return 0;
}

}  // namespace gpulog
