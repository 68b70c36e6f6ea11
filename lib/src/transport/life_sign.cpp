#include "transport/life_sign.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>

namespace gpulog {
namespace {

static_assert(sizeof(pthread_mutex_t) <= LifeSign::kBytes);

pthread_mutex_t* mutex_in(const SharedMemory& memory) {
  return reinterpret_cast<pthread_mutex_t*>(memory.mapping.get());
}

}  // namespace

LifeSign::LifeSign() : memory_{create_memfd(kBytes)} {}

void LifeSign::raise() {
  // Where the system call is missing or filtered, nothing would lower the sign of a process that is killed.
  void* list = nullptr;
  std::size_t bytes = 0;
  if (syscall(SYS_get_robust_list, 0, &list, &bytes) != 0 || list == nullptr) return;
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  is_raised_ = pthread_mutex_init(mutex_in(memory_), &robust) == 0 && pthread_mutex_trylock(mutex_in(memory_)) == 0;
}

void LifeSign::lower() {
  if (std::exchange(is_raised_, false)) pthread_mutex_unlock(mutex_in(memory_));
}

bool LifeSign::is_raised(const SharedMemory& sign) {
  return sign.mapping && (__atomic_load_n(&mutex_in(sign)->__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK) != 0;
}

}  // namespace gpulog
