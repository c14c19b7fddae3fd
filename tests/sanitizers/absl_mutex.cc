// Tells ThreadSanitizer what absl::Mutex orders. A distribution's abseil is not
// instrumented, so without this every guarded field would look like a race.
//
// These definitions take the place of the shared library's, for gRPC as well as
// for Baton, and each calls the one that it hides. This file must itself be
// compiled without instrumentation.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/synchronization/mutex.h"

extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);

namespace {

// The library's definition of `replacement`, found by its own mangled name.
template <typename Result, typename Class, typename... Args>
auto Hidden(Result (Class::*replacement)(Args...)) {
  // In the Itanium ABI such a pointer begins with the function's address.
  void* address = nullptr;
  std::memcpy(&address, &replacement, sizeof(address));
  Dl_info symbol{};
  void* hidden = dladdr(address, &symbol) != 0 && symbol.dli_sname != nullptr
                     ? dlsym(RTLD_NEXT, symbol.dli_sname)
                     : nullptr;
  if (hidden == nullptr) {
    std::fputs("cannot find a function of abseil's shared library\n", stderr);
    std::abort();
  }
  return reinterpret_cast<Result (*)(Class*, Args...)>(hidden);
}

template <auto kReplacement, typename... Args>
auto CallHidden(Args&&... args) {
  static const auto hidden = Hidden(kReplacement);
  return hidden(std::forward<Args>(args)...);
}

// A wait gives up its mutex, and has it again on return.
class Unlocked {
 public:
  explicit Unlocked(absl::Mutex* mutex) : mutex_(mutex) {
    __tsan_release(mutex_);
  }
  ~Unlocked() { __tsan_acquire(mutex_); }

 private:
  absl::Mutex* const mutex_;
};

// Any thread that holds the mutex inside the library may test a condition.
struct LockedCondition {
  bool operator()() const {
    __tsan_acquire(mutex);
    const bool holds = condition.Eval();
    __tsan_release(mutex);
    return holds;
  }

  absl::Mutex* mutex;
  const absl::Condition& condition;
};

template <auto kReplacement, typename... Limit>
auto AwaitLocked(absl::Mutex* mutex, const absl::Condition& condition,
                 Limit... limit) {
  const LockedCondition locked{mutex, condition};
  const Unlocked unlocked(mutex);
  return CallHidden<kReplacement>(mutex, absl::Condition(&locked), limit...);
}

}  // namespace

void absl::Mutex::Lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  CallHidden<&Mutex::Lock>(this);
  __tsan_acquire(this);
}

bool absl::Mutex::TryLock() {
  const bool locked = CallHidden<&Mutex::TryLock>(this);
  if (locked) __tsan_acquire(this);
  return locked;
}

void absl::Mutex::Unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  __tsan_release(this);
  CallHidden<&Mutex::Unlock>(this);
}

// Readers then seem to order each other too, which can only hide a race.
void absl::Mutex::ReaderLock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  CallHidden<&Mutex::ReaderLock>(this);
  __tsan_acquire(this);
}

void absl::Mutex::ReaderUnlock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  __tsan_release(this);
  CallHidden<&Mutex::ReaderUnlock>(this);
}

void absl::Mutex::Await(const Condition& condition) {
  AwaitLocked<&Mutex::Await>(this, condition);
}

bool absl::Mutex::AwaitWithTimeout(const Condition& condition,
                                   Duration timeout) {
  return AwaitLocked<&Mutex::AwaitWithTimeout>(this, condition, timeout);
}

bool absl::Mutex::AwaitWithDeadline(const Condition& condition, Time deadline) {
  return AwaitLocked<&Mutex::AwaitWithDeadline>(this, condition, deadline);
}

void absl::CondVar::Wait(Mutex* mutex) {
  const Unlocked unlocked(mutex);
  CallHidden<&CondVar::Wait>(this, mutex);
}

bool absl::CondVar::WaitWithTimeout(Mutex* mutex, Duration timeout) {
  const Unlocked unlocked(mutex);
  return CallHidden<&CondVar::WaitWithTimeout>(this, mutex, timeout);
}

bool absl::CondVar::WaitWithDeadline(Mutex* mutex, Time deadline) {
  const Unlocked unlocked(mutex);
  return CallHidden<&CondVar::WaitWithDeadline>(this, mutex, deadline);
}
