// The fixture of tests that go through several shapes of heads.
#ifndef BATON_KERNELS_TESTS_HEADS_TEST_H_
#define BATON_KERNELS_TESTS_HEADS_TEST_H_

#include <span>

#include "kernels/tests/attention_cases.h"
#include "kernels/tests/conformance.h"

namespace baton::kernels::test {

inline constexpr Heads kHeads[] = {{2, 2, 64},  {9, 3, 64},  {8, 2, 128},
                                   {7, 1, 128}, {4, 1, 256}, {18, 1, 64},
                                   {6, 2, 24},  {3, 1, 2},   {2, 1, 82}};
inline constexpr Heads kFewHeads[] = {
    {6, 2, 64}, {7, 1, 128}, {2, 2, 256}, {4, 1, 24}};

class HeadsTest : public ConformanceTest {
 protected:
  // With ScaleFor, scores are spread enough for single keys to matter.
  Text MakeText(const Heads& heads, int length) {
    return {Normal(length, heads.q_cols(), 2.5f),
            Normal(length, heads.kv_cols())};
  }

  Text MakeUnevenText(const Heads& heads, int length) {
    Text text = MakeText(heads, length);
    text.kv = WithUnevenSizes(text.kv, heads.dim, random_);
    return text;
  }

  // Calls body(rig, heads) on a fresh device for each shape that it supports.
  template <typename Body>
  void ForEach(std::span<const Heads> shapes, const Body& body) {
    for (const Heads& heads : shapes) {
      Rig rig(GetParam());
      if (!rig.Supports(heads)) continue;
      SCOPED_TRACE(heads.Name());
      rig.Prepare(heads);
      body(rig, heads);
    }
  }
};

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_HEADS_TEST_H_
