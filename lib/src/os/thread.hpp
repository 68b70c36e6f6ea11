#pragma once

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

namespace gpulog {

/// The calling thread takes no signal while this lives.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Starts a named thread that blocks all signals, so that it never takes one that was meant for the program.
template <class Body>
std::thread start_thread(const char* name, Body body) try {
  const BlockedSignals blocked;
  return std::thread{[name, body = std::move(body)]() mutable {
    pthread_setname_np(pthread_self(), name);
    body();
  }};
} catch (const std::system_error& error) {
  throw std::system_error{error.code(), "cannot start a thread (see `ulimit -u`)"};
}

}  // namespace gpulog
