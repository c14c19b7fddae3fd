#include "engine/model/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/model/config_reader.h"

namespace baton {
namespace {

using Scaling = RopeConfig::Scaling;

constexpr double kTwoPi = 2 * std::numbers::pi;
constexpr double kTiny = 1e-6;
constexpr double kHuge = 1e15;
constexpr std::string_view kScalingNames[] = {"default", "linear", "llama3",
                                              "yarn"};

Scaling ReadScaling(const ConfigReader& section) {
  const char* key = section.Has("rope_type") ? "rope_type" : "type";
  const auto* name =
      std::ranges::find(kScalingNames, section.String(key, "default"));
  if (name == std::end(kScalingNames)) {
    section.Reject(key, "default, linear, llama3 and yarn are implemented");
    return Scaling::kNone;
  }
  return static_cast<Scaling>(name - kScalingNames);
}

double YarnGain(const RopeConfig& rope, double weight) {
  return rope.factor <= 1 ? 1 : 0.1 * weight * std::log(rope.factor) + 1;
}

void ReadYarn(const ConfigReader& section, int32_t max_positions,
              RopeConfig& rope) {
  rope.factor = section.Number(
      "factor", kTiny, kHuge,
      static_cast<double>(max_positions) / rope.original_positions);
  // In these keys, zero means "not set".
  const auto setting = [&](const char* key, double fallback) {
    const double value = section.Number(key, 0, kHuge, 0);
    return value == 0 ? fallback : value;
  };
  rope.beta_fast = setting("beta_fast", 32);
  rope.beta_slow = setting("beta_slow", 1);
  rope.truncate = section.Bool("truncate", true);

  const auto gain = [&](double weight) { return YarnGain(rope, weight); };
  const double mscale = setting("mscale", 0);
  const double mscale_all = setting("mscale_all_dim", 0);
  rope.attention_factor = section.Number("attention_factor", kTiny, kHuge,
                                         mscale != 0 && mscale_all != 0
                                             ? gain(mscale) / gain(mscale_all)
                                             : gain(1));
}

// The share of a pair's frequency that stays unscaled. Both schemes leave fast
// pairs alone, divide slow ones by the factor, and blend in between.
double UnscaledShare(const RopeConfig& rope, int32_t pair, int32_t head_dim,
                     double frequency) {
  switch (rope.scaling) {
    case Scaling::kNone:
      return 1;
    case Scaling::kLinear:
      return 0;
    case Scaling::kLlama3: {
      const double turns = rope.original_positions * frequency / kTwoPi;
      if (turns >= rope.high_freq_factor) return 1;
      if (turns <= rope.low_freq_factor) return 0;
      return (turns - rope.low_freq_factor) /
             (rope.high_freq_factor - rope.low_freq_factor);
    }
    case Scaling::kYarn: {
      // The pair that turns this often within the original context.
      const auto pair_with = [&](double turns) {
        return head_dim * std::log(rope.original_positions / (turns * kTwoPi)) /
               (2 * std::log(rope.theta));
      };
      double first = pair_with(rope.beta_fast);
      double last = pair_with(rope.beta_slow);
      if (rope.truncate) {
        first = std::floor(first);
        last = std::ceil(last);
      }
      first = std::max(first, 0.0);
      last = std::min(last, head_dim - 1.0);
      const double width = first == last ? 0.001 : last - first;
      return 1 - std::clamp((pair - first) / width, 0.0, 1.0);
    }
  }
  return 1;
}

}  // namespace

int32_t RopeConfig::ExtendedPositions() const {
  if (scaling != Scaling::kYarn) return 0;
  return static_cast<int32_t>(
      std::min<double>(original_positions * factor, kMaxPositions));
}

std::string RopeConfig::Describe() const {
  std::string text = fmt::format(
      "{} theta={}", kScalingNames[static_cast<int>(scaling)], theta);
  const auto add = [&](const char* name, double value, double unused = 0) {
    if (value != unused) text += fmt::format(" {}={}", name, value);
  };
  if (span > 0) text += fmt::format(" proportional={}/{}", dim, span);
  add("factor", factor);
  add("original_max_position_embeddings", original_positions);
  add("low_freq_factor", low_freq_factor);
  add("high_freq_factor", high_freq_factor);
  add("beta_fast", beta_fast);
  add("beta_slow", beta_slow);
  add("truncate", truncate ? 1 : 0);
  add("attention_factor", attention_factor, 1);
  add("softmax_factor", softmax_factor, 1);
  return text;
}

RopeConfig ReadRopeConfig(const ConfigReader& reader, int32_t max_positions,
                          const RopeDefaults& defaults) {
  // As in transformers, the older key wins where a file has both.
  const ConfigReader old_section = reader.Section("rope_scaling");
  const ConfigReader new_section = reader.Section("rope_parameters");
  const ConfigReader& section = old_section.empty() ? new_section : old_section;
  const auto holder = [&](const char* key) -> const ConfigReader& {
    return section.Has(key) ? section : reader;
  };
  if (section.Has("full_attention")) {
    section.Reject("full_attention",
                   "settings for each type of layer are not implemented");
  }

  RopeConfig rope;
  const char* const share_key = "partial_rotary_factor";
  const double share = holder(share_key).Number(share_key, 0, 1, 1);
  rope.dim = static_cast<int32_t>(defaults.head_dim * share);
  if (share != 1 && !defaults.may_be_partial) {
    holder(share_key).Reject(share_key, "only 1 is implemented");
  } else if (share != 1 && (rope.dim == 0 || rope.dim % 2 != 0)) {
    holder(share_key).Reject(
        share_key,
        fmt::format("it rotates {} values of a head, which do not make pairs",
                    rope.dim));
  }
  rope.scaling = ReadScaling(section);
  rope.theta =
      holder("rope_theta").Number("rope_theta", 2, kHuge, defaults.theta);
  // Adding rope_scaling to a newer file would otherwise lose these.
  for (const auto& [key, used] :
       {std::pair{"rope_theta", rope.theta}, {share_key, share}}) {
    if (new_section.Number(key, 0, kHuge, used) == used) continue;
    new_section.Reject(
        key, fmt::format("rope_scaling overrides it with {}: move the scaling "
                         "into rope_parameters",
                         used));
  }
  if (rope.scaling == Scaling::kLlama3 || rope.scaling == Scaling::kYarn) {
    const char* key = "original_max_position_embeddings";
    rope.original_positions = (reader.Has(key) ? reader : section)
                                  .Int(key, 1, kMaxPositions, max_positions);
  }
  if (rope.scaling == Scaling::kYarn) {
    ReadYarn(section, max_positions, rope);
  } else if (rope.scaling != Scaling::kNone) {
    rope.factor = section.Number("factor", kTiny, kHuge);
  }
  if (rope.scaling != Scaling::kNone) {
    rope.softmax_factor = std::pow(
        YarnGain(rope, section.Number("mscale_all_dim", 0, kHuge, 0)), 2);
  }
  if (rope.scaling == Scaling::kLlama3) {
    rope.low_freq_factor = section.Number("low_freq_factor", kTiny, kHuge);
    rope.high_freq_factor =
        section.Number("high_freq_factor", rope.low_freq_factor, kHuge);
  }
  return rope;
}

RopeConfig ProportionalRope(double theta, int32_t head_dim, double share) {
  return {.theta = theta,
          .dim = static_cast<int32_t>(head_dim * share) / 2 * 2,
          .span = head_dim};
}

RopeConfig ReadLayerTypeRope(const ConfigReader& section, int32_t head_dim) {
  const double theta = section.Number("rope_theta", 2, kHuge);
  const std::string type = section.String("rope_type", "default");
  // transformers rotates all of the head, whatever partial_rotary_factor says.
  if (type == "default") return {.theta = theta, .dim = head_dim};
  if (type != "proportional") {
    section.Reject("rope_type", "default and proportional are implemented");
  }
  const char* const key = "partial_rotary_factor";
  RopeConfig rope =
      ProportionalRope(theta, head_dim, section.Number(key, 0, 1, 1));
  if (rope.dim == 0) section.Reject(key, "it rotates nothing");
  if (const double factor = section.Number("factor", kTiny, kHuge, 1);
      factor != 1) {
    rope.scaling = Scaling::kLinear;
    rope.factor = factor;
  }
  return rope;
}

std::vector<float> MakeRotations(const RopeConfig& rope, int32_t positions) {
  const int32_t head_dim = rope.dim;
  // Frequencies and angles are rounded to float32, as they were in training.
  const int32_t pairs = head_dim / 2;
  std::vector<float> frequencies(pairs);
  for (int32_t pair = 0; pair < pairs; ++pair) {
    const float exponent =
        static_cast<float>(2 * pair) /
        static_cast<float>(rope.span > 0 ? rope.span : head_dim);
    const float plain = 1 / std::pow(static_cast<float>(rope.theta), exponent);
    const double share = UnscaledShare(rope, pair, head_dim, plain);
    frequencies[pair] =
        share == 1
            ? plain
            : static_cast<float>(plain * (share + (1 - share) / rope.factor));
  }

  const auto gain = static_cast<float>(rope.attention_factor);
  std::vector<float> table(static_cast<size_t>(positions) * head_dim);
  for (int32_t position = 0; position < positions; ++position) {
    float* row = &table[static_cast<size_t>(position) * head_dim];
    for (int32_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(position) * frequencies[pair];
      row[pair] = gain * std::cos(angle);
      row[pairs + pair] = gain * std::sin(angle);
    }
  }
  return table;
}

}  // namespace baton
