// Bounds on what one rendering may use, whatever the template and its input.
#ifndef BATON_TEXT_JINJA_BUDGET_H_
#define BATON_TEXT_JINJA_BUDGET_H_

#include <cstddef>

namespace baton::text::jinja {

// Of one value, the output included.
inline constexpr size_t kMaxBytes = size_t{128} << 20;
inline constexpr int kMaxValueDepth = 128;
inline constexpr size_t kMaxSteps = 20'000'000;
// Reading or writing this much text counts as a step.
inline constexpr size_t kBytesPerStep = 256;

// While one lives, its thread may spend kMaxSteps; otherwise there is no limit.
// It is ambient so that no operation on values can forget to pass it on.
class Budget {
 public:
  Budget();
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
};

// Both throw when over the limit.
void Spend(size_t steps);
void CheckSize(size_t bytes);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_BUDGET_H_
