// Latent attention as its definition states it, and its cache on the host.
#ifndef BATON_KERNELS_TESTS_LATENT_REFERENCE_H_
#define BATON_KERNELS_TESTS_LATENT_REFERENCE_H_

#include <cstdint>
#include <vector>

#include "kernels/latent_ops.h"
#include "kernels/tests/reference.h"
#include "kernels/tests/rig.h"
#include "kernels/tests/sequences.h"

namespace baton::kernels::test::latent {

int32_t TokenBytes(const LatentCache& format);

// Tokens are rows of [latent | rotated key]. Only the format of the cache is
// read.
std::vector<uint8_t> Encode(const LatentCache& format, const Tensor& tokens);
Tensor Decode(const LatentCache& format, const std::vector<uint8_t>& bytes);

// A cache of one layer in a pool of two, filled with poison. If it is dealt,
// it passes over other members' positions.
class Pool {
 public:
  Pool(Rig& rig, const Sequences& sequences, const LatentCache& format);

  const LatentCache& cache() const { return cache_; }

  // Gives `seq` its first `count` tokens.
  void Write(int seq, const std::vector<uint8_t>& encoded, int count);
  // Takes each sequence's positions in [firsts[seq], ends[seq]), one after
  // another. Throws if any other byte is no longer poison.
  std::vector<uint8_t> Read(const std::vector<int>& firsts,
                            const std::vector<int>& ends);

 private:
  bool Holds(int position) const;
  int64_t OffsetOf(int seq, int position) const;

  Rig& rig_;
  const Sequences& sequences_;
  LatentCache cache_;
  std::vector<int32_t> pages_;
  int64_t bytes_ = 0;
  uint8_t* memory_ = nullptr;
};

// Row i is at positions[i].
Tensor StoredTokens(const LatentShape& shape, const Tensor& latents,
                    const Tensor& norm, float eps, const Tensor& rotations,
                    bool interleaved, const std::vector<int32_t>& positions);
Tensor AbsorbQueries(const LatentShape& shape, const Tensor& q,
                     const Tensor& up, const Tensor& rotations,
                     bool interleaved, const std::vector<int32_t>& positions);
Tensor ExpandValues(const LatentShape& shape, const Tensor& x,
                    const Tensor& up);

// One row of queries over the rows `keys` of `tokens`.
reference::Attended Attend(const LatentShape& shape, const float* q,
                           const Tensor& tokens,
                           const std::vector<int32_t>& keys, float scale);

// At most `count` different positions from `first` to `last`, ascending.
std::vector<int32_t> Choose(Random& random, int first, int last, int count);

}  // namespace baton::kernels::test::latent

#endif  // BATON_KERNELS_TESTS_LATENT_REFERENCE_H_
