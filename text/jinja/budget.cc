#include "text/jinja/budget.h"

#include <cstdint>

#include "text/error.h"

namespace baton::text::jinja {
namespace {

thread_local size_t steps_left = SIZE_MAX;

}  // namespace

Budget::Budget() { steps_left = kMaxSteps; }
Budget::~Budget() { steps_left = SIZE_MAX; }

void Spend(size_t steps) {
  if (steps > steps_left) Fail("rendering takes over {} steps", kMaxSteps);
  steps_left -= steps;
}

void CheckSize(size_t bytes) {
  if (bytes > kMaxBytes) Fail("a value is over {} MiB", kMaxBytes >> 20);
}

}  // namespace baton::text::jinja
