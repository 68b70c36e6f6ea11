#include "producer/rings/thread_places.hpp"

#include <pthread.h>

#include <array>
#include <atomic>

#include "gpulog/abi/scopes.hpp"

namespace gpulog {
namespace {

constexpr u32 kShared = abi::kWarpPlaces - 1;
constexpr u32 kNone = ~0U;

std::array<std::atomic<bool>, kShared> is_lent;
thread_local u32 own = kNone;

// A thread_local with a destructor would abort the job if it could not allocate.
pthread_key_t key;
const bool kHasKey = pthread_key_create(&key, [](void* lent) {
                       own = kNone;
                       *static_cast<std::atomic<bool>*>(lent) = false;
                     }) == 0;

}  // namespace

u32 place_of_this_thread() {
  if (own != kNone) [[likely]]
    return own;
  u32 place = 0;
  while (place != kShared && (is_lent[place] || is_lent[place].exchange(true))) ++place;
  if (place != kShared && kHasKey) pthread_setspecific(key, &is_lent[place]);
  return own = place;
}

}  // namespace gpulog
