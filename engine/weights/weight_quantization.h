// How a checkpoint's weights are quantised, as its configs say.
#ifndef BATON_ENGINE_WEIGHTS_WEIGHT_QUANTIZATION_H_
#define BATON_ENGINE_WEIGHTS_WEIGHT_QUANTIZATION_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/host_matrix.h"

namespace baton {

struct WeightScheme {
  kernels::Encoding encoding = kernels::Encoding::kPlain;
  // Of the weights that share a scale. 0 means all.
  int32_t block_rows = 0;
  int32_t block_cols = 0;
};

// Immutable and cheap to copy. By default nothing is quantised.
class WeightQuantization {
 public:
  struct Rules;

  WeightQuantization() = default;
  explicit WeightQuantization(std::shared_ptr<const Rules> rules);

  // From config.json's quantization_config, or else hf_quant_config.json. What
  // is not implemented is an error that names the key and its value.
  static absl::StatusOr<WeightQuantization> Read(const std::string& model_dir);
  // For --quantize fp8.
  static WeightQuantization Fp8AtLoad();

  bool empty() const { return rules_ == nullptr; }
  // Whether the checkpoint is plain, and is quantised as it is loaded.
  bool at_load() const;

  // For the matrix in the tensor called `name`. A checkpoint's own tensors
  // overrule it: published lists of exceptions are often incomplete.
  WeightScheme SchemeOf(std::string_view name) const;

  // For the manifest and for people: "fp8 128x128", or "none".
  std::string Describe() const;

 private:
  std::shared_ptr<const Rules> rules_;
};

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_WEIGHT_QUANTIZATION_H_
