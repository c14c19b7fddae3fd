// EAGLE-3: a separate checkpoint that reads three of the target's layers, and
// whose head may score only some tokens.
#include <optional>
#include <string>
#include <vector>

#include "common/status.h"
#include "engine/speculation/layer_drafter.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr char kEmbeddings[] = "embed_tokens.weight";
constexpr char kHead[] = "lm_head.weight";
constexpr char kOffsets[] = "d2t";

// The token of the head's row i is i + d2t[i].
absl::StatusOr<std::vector<int32_t>> ListedTokens(const Checkpoint& checkpoint,
                                                  int32_t listed,
                                                  int32_t vocab_size) {
  BATON_ASSIGN_OR_RETURN(const std::vector<int64_t> offsets,
                         checkpoint.GetIntegers(kOffsets, listed));
  std::vector<int32_t> tokens(listed);
  for (int32_t i = 0; i < listed; ++i) {
    if (offsets[i] < -i || offsets[i] >= vocab_size - i) {
      return InvalidArgument(
          "{}[{}] is {}, which leads outside the target's vocabulary "
          "of {}",
          kOffsets, i, offsets[i], vocab_size);
    }
    tokens[i] = static_cast<int32_t>(i + offsets[i]);
  }
  return tokens;
}

kernels::Shortlist LoadShortlist(int32_t listed, int32_t vocab_size,
                                 ModelLoader& loader) {
  loader.Ignore(kOffsets);
  loader.Ignore("t2d");  // Only training needs it.
  if (listed == vocab_size && !loader.Has(kOffsets)) return {};
  const absl::StatusOr<std::vector<int32_t>> tokens =
      ListedTokens(loader.checkpoint(), listed, vocab_size);
  loader.Fail(tokens.status());
  DeviceArena* arena = loader.arena();
  if (arena == nullptr) return {};
  std::vector<int32_t> columns(vocab_size, -1);
  for (int32_t i = 0; i < listed; ++i) columns[(*tokens)[i]] = i;
  return {arena->Copy<int32_t>(*tokens), arena->Copy<int32_t>(columns),
          vocab_size};
}

class Eagle3Drafter final : public LayerDrafter {
 public:
  Eagle3Drafter(const Eagle3Config& config, const std::string& prefix,
                const ModelConfig& target_config, const Decoder& target,
                ModelLoader& loader)
      : LayerDrafter(config.layer,
                     {.prefix = prefix,
                      .number = target_config.layers,
                      .attention_inputs = 2 * config.layer.hidden_size},
                     loader),
        config_(config),
        state_norm_(config.layer, prefix + "hidden_norm", loader),
        output_norm_(config.layer, "norm", loader) {
    const int32_t width = config.layer.hidden_size;
    const int32_t vocab_size = config.layer.vocab_size;
    ModelConfig tap = config.layer;
    tap.hidden_size = target_config.hidden_size;
    ModelConfig wide = tap;
    wide.hidden_size *= static_cast<int32_t>(config.taps.size());
    taps_ = loader.Activations("draft_taps", wide.hidden_size);
    if (config.norm_before_fc) taps_norm_.emplace(wide, "input_norm", loader);
    for (size_t i = 0; config.fc_norm && i < config.taps.size(); ++i) {
      tap_norms_.emplace_back(tap, fmt::format("fc_norm.{}", i), loader);
    }
    mix_ = loader.Matrix("fc.weight", width, wide.hidden_size);

    const bool may_share = width == target_config.hidden_size;
    embeddings_ =
        loader.Has(kEmbeddings) || !may_share
            ? TokenEmbeddings(loader.FindMatrix(kEmbeddings, vocab_size, width),
                              loader)
            : target.embeddings();
    head_ = loader.Has(kHead) || !may_share || config.vocab_size != vocab_size
                ? OutputHead(loader.FindMatrix(kHead, config.vocab_size, width),
                             loader)
                : target.head();
    shortlist_ = LoadShortlist(config.vocab_size, vocab_size, loader);
    loader.Fail(loader.Finish({""}));
  }

  void SeeLayer(kernels::Ops& ops, int32_t layer, Rows input) const override {
    for (int32_t i = 0; i < std::ssize(config_.taps); ++i) {
      if (config_.taps[i] == layer)
        ops.GatherRows(input, nullptr, Tap(i, input));
    }
  }

 private:
  Rows Tap(int32_t index, const Rows& like) const {
    return taps_.First(like.rows).Columns(index * like.cols, like.cols);
  }

  Rows StatesOf(kernels::Ops& ops, Rows hidden, Rows spare) const override {
    const Rows taps = taps_.First(hidden.rows);
    if (taps_norm_) taps_norm_->Run(ops, taps, taps);
    for (int32_t i = 0; i < std::ssize(tap_norms_); ++i) {
      tap_norms_[i].Run(ops, Tap(i, hidden), Tap(i, hidden));
    }
    ops.MatMul(taps, *mix_, nullptr, spare);
    return spare;
  }

  Rows Join(kernels::Ops& ops, const Work& work) const override {
    const int32_t width = work.state.cols;
    const Rows normed = work.joined.Columns(width, width);
    input_norm().Run(ops, work.spare, work.joined.Columns(0, width));
    state_norm_.Run(ops, work.state, normed);
    ops.GatherRows(config_.norm_before_residual ? normed : work.state, nullptr,
                   work.residual);
    return work.joined;
  }

  Rows Finish(kernels::Ops& ops, const Work& work) const override {
    output_norm_.AddAndRun(ops, work.spare, work.residual, work.spare);
    ops.GatherRows(config_.norm_output ? work.spare : work.residual, nullptr,
                   work.state);
    return work.spare;
  }

  const Eagle3Config config_;
  const RmsNorm state_norm_;
  const RmsNorm output_norm_;
  Rows taps_;
  std::optional<RmsNorm> taps_norm_;
  std::vector<RmsNorm> tap_norms_;
  const kernels::Matrix* mix_ = nullptr;
};

}  // namespace

std::unique_ptr<Drafter> LoadEagle3(const Eagle3Config& eagle3,
                                    const ModelConfig& config,
                                    const Decoder& target,
                                    ModelLoader& loader) {
  const bool numbered = loader.Has("layers.0.hidden_norm.weight");
  return std::make_unique<Eagle3Drafter>(
      eagle3, numbered ? "layers.0." : "midlayer.", config, target, loader);
}

}  // namespace baton
