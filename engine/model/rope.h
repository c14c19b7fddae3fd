// Rotary position embeddings: their settings, and the table of rotations.
#ifndef BATON_ENGINE_MODEL_ROPE_H_
#define BATON_ENGINE_MODEL_ROPE_H_

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

class ConfigReader;

inline constexpr int32_t kMaxPositions = 1 << 24;  // Exact in float32.

// Fields that the scaling does not use stay at zero.
struct RopeConfig {
  enum class Scaling : uint8_t { kNone, kLinear, kLlama3, kYarn };

  Scaling scaling = Scaling::kNone;
  double theta = 0;
  int32_t dim = 0;  // The leading values of a head that it rotates.
  // Of "proportional" RoPE: the head's size. Pairs and frequencies are then
  // those of the whole head, of which the first dim / 2 pairs are rotated.
  int32_t span = 0;
  double factor = 0;
  int32_t original_positions = 0;
  // Llama 3.
  double low_freq_factor = 0;
  double high_freq_factor = 0;
  // YaRN.
  double beta_fast = 0;
  double beta_slow = 0;
  bool truncate = false;
  double attention_factor = 1;  // Multiplies every cosine and sine.

  // Multiplies the softmax scale of latent attention, and of no other.
  double softmax_factor = 1;

  // The context that YaRN reaches, which its users do not write into
  // max_position_embeddings; otherwise 0.
  int32_t ExtendedPositions() const;

  // Equal settings give equal text, however the file spelt them.
  std::string Describe() const;
};

// What a family brings to the reading of its RoPE settings.
struct RopeDefaults {
  int32_t head_dim = 0;
  double theta = 10000;
  bool may_be_partial = false;
};

// Reads rope_parameters, or the older rope_theta and rope_scaling. Errors go
// to `reader`.
RopeConfig ReadRopeConfig(const ConfigReader& reader, int32_t max_positions,
                          const RopeDefaults& defaults);

// Where each type of layer has settings of its own, as in Gemma: reads one
// type's section of rope_parameters.
RopeConfig ReadLayerTypeRope(const ConfigReader& section, int32_t head_dim);

// The first `share` of a head's pairs are rotated.
RopeConfig ProportionalRope(double theta, int32_t head_dim, double share);

// The table that kernels::RopeArgs describes.
std::vector<float> MakeRotations(const RopeConfig& rope, int32_t positions);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_ROPE_H_
