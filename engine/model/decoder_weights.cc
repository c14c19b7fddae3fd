#include "engine/model/decoder_weights.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <string>
#include <utility>

#include "common/status.h"

namespace baton {
namespace {

constexpr char kEmbeddings[] = "model.embed_tokens.weight";
constexpr char kHead[] = "lm_head.weight";

// Looks tensors up, remembering the first failure and every name used.
class Finder {
 public:
  explicit Finder(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  TensorParts Tensor(const std::string& name,
                     const std::vector<int64_t>& shape) {
    TensorParts parts;
    Append(name, shape, parts);
    return parts;
  }

  // Stacks projections of one input, each given as (name, outputs).
  LinearWeights Linear(
      const std::string& prefix,
      std::initializer_list<std::pair<const char*, int64_t>> projections,
      int64_t inputs, bool has_bias) {
    LinearWeights linear;
    for (const auto& [name, outputs] : projections) {
      Append(prefix + name + ".weight", {outputs, inputs}, linear.weight);
      if (has_bias) Append(prefix + name + ".bias", {outputs}, linear.bias);
    }
    return linear;
  }

  void Ignore(const std::string& name) { used_.insert(name); }

  absl::Status Finish() const {
    BATON_RETURN_IF_ERROR(status_);
    for (const auto& [name, tensor] : checkpoint_.tensors()) {
      // Old checkpoints store RoPE's frequencies; other heads, such as a
      // reward model's, do not feed the logits.
      const bool matters =
          (name.starts_with("model.") || name.starts_with("lm_head.")) &&
          name.find(".rotary_emb.") == std::string::npos;
      if (matters && !used_.contains(name)) {
        return InvalidArgument(
            "{}: tensor {} has no place in the model that config.json "
            "describes",
            tensor.file->path(), name);
      }
    }
    return absl::OkStatus();
  }

 private:
  void Append(const std::string& name, const std::vector<int64_t>& shape,
              TensorParts& parts) {
    used_.insert(name);
    const absl::StatusOr<kernels::HostMatrix> matrix =
        checkpoint_.Get(name, shape);
    status_.Update(matrix.status());
    if (matrix.ok()) parts.push_back(*matrix);
  }

  const Checkpoint& checkpoint_;
  std::set<std::string> used_;
  absl::Status status_;
};

LayerWeights FindLayer(const ModelConfig& config, int32_t index,
                       Finder& finder) {
  const std::string layer = fmt::format("model.layers.{}.", index);
  const std::string attention = layer + "self_attn.";
  const std::string mlp = layer + "mlp.";
  const int64_t hidden = config.hidden_size;
  const int64_t inner = config.intermediate_size;
  const int64_t queries = int64_t{config.q_heads} * config.head_dim;
  const int64_t keys = int64_t{config.kv_heads} * config.head_dim;

  LayerWeights weights;
  weights.attention_norm =
      finder.Tensor(layer + "input_layernorm.weight", {hidden});
  weights.qkv = finder.Linear(
      attention, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}},
      hidden, config.qkv_bias);
  if (config.qk_norm) {
    weights.q_norm =
        finder.Tensor(attention + "q_norm.weight", {config.head_dim});
    weights.k_norm =
        finder.Tensor(attention + "k_norm.weight", {config.head_dim});
  }
  weights.output = finder.Linear(attention, {{"o_proj", hidden}}, queries,
                                 config.output_bias);
  weights.mlp_norm =
      finder.Tensor(layer + "post_attention_layernorm.weight", {hidden});
  weights.gate_up = finder.Linear(
      mlp, {{"gate_proj", inner}, {"up_proj", inner}}, hidden, config.mlp_bias);
  weights.down =
      finder.Linear(mlp, {{"down_proj", hidden}}, inner, config.mlp_bias);
  return weights;
}

// A tied model may store the shared matrix under either name or both. If both
// are there and differ, transformers keeps them apart, and so does this.
void FindEmbeddingsAndHead(const ModelConfig& config, const TensorMap& tensors,
                           Finder& finder, DecoderWeights& weights) {
  const std::vector<int64_t> shape = {config.vocab_size, config.hidden_size};
  const auto embeddings = tensors.find(kEmbeddings);
  const auto head = tensors.find(kHead);
  const bool only_head = embeddings == tensors.end() && head != tensors.end();
  const bool tied =
      config.tied_embeddings &&
      (embeddings == tensors.end() || head == tensors.end() ||
       std::ranges::equal(embeddings->second.bytes, head->second.bytes));
  weights.embeddings =
      finder.Tensor(tied && only_head ? kHead : kEmbeddings, shape);
  if (tied) {
    finder.Ignore(kHead);
  } else {
    weights.head = finder.Tensor(kHead, shape);
  }
}

}  // namespace

absl::StatusOr<DecoderWeights> FindDecoderWeights(
    const ModelConfig& config, const Checkpoint& checkpoint) {
  Finder finder(checkpoint);
  DecoderWeights weights;
  FindEmbeddingsAndHead(config, checkpoint.tensors(), finder, weights);
  for (int32_t layer = 0; layer < config.layers; ++layer) {
    weights.layers.push_back(FindLayer(config, layer, finder));
  }
  weights.final_norm = finder.Tensor("model.norm.weight", {config.hidden_size});
  BATON_RETURN_IF_ERROR(finder.Finish());
  return weights;
}

}  // namespace baton
