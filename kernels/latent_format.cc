#include "kernels/latent_format.h"

#include <utility>

namespace baton::kernels {

std::string InvalidLatentShape(const LatentShape& shape,
                               Quantization quantization) {
  for (const auto& [key, value] :
       {std::pair{"num_attention_heads", shape.heads},
        {"kv_lora_rank", shape.rank},
        {"qk_nope_head_dim", shape.nope_dim},
        {"qk_rope_head_dim", shape.rope_dim},
        {"v_head_dim", shape.value_dim}}) {
    if (value <= 0) {
      return std::string(key) + " must be positive, not " +
             std::to_string(value);
    }
  }
  if (shape.rope_dim % 2 != 0) {
    return "qk_rope_head_dim must be even, not " +
           std::to_string(shape.rope_dim);
  }
  if (quantization == Quantization::kNvFp4) {
    return "a latent cache can be fp8, but not nvfp4";
  }
  return "";
}

}  // namespace baton::kernels
