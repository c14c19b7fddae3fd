#include "kernels/expert_ops.h"

#include <algorithm>
#include <string>

namespace baton::kernels {
namespace {

using std::to_string;

std::string Misshapen(const char* name, const HostMatrix& matrix, int32_t rows,
                      int32_t cols) {
  if (matrix.rows == rows && matrix.cols == cols) return "";
  return std::string("an expert's ") + name + " projection has shape [" +
         to_string(matrix.rows) + ", " + to_string(matrix.cols) + "], not [" +
         to_string(rows) + ", " + to_string(cols) + "]";
}

std::string Misfit(const ExpertShape& shape, int32_t index,
                   const HostExpert& expert) {
  if (index < 0 || index >= shape.held_count()) {
    return "there is no expert " + to_string(index) + " among " +
           to_string(shape.held_count());
  }
  for (const HostMatrix* matrix : {&expert.gate, &expert.up, &expert.down}) {
    if (matrix->encoding != shape.encoding) {
      return "a layer's experts must all have the same encoding";
    }
  }
  for (const std::string& cause :
       {Misshapen("gate", expert.gate, shape.intermediate, shape.hidden),
        Misshapen("up", expert.up, shape.intermediate, shape.hidden),
        Misshapen("down", expert.down, shape.hidden, shape.intermediate)}) {
    if (!cause.empty()) return cause;
  }
  return "";
}

}  // namespace

std::string Malformed(const ExpertShape& shape, const Routing& routing) {
  if (shape.dtype == DType::kFloat16) {
    return "experts compute in float32 or bfloat16, not float16";
  }
  if (shape.hidden <= 0 || shape.intermediate <= 0) {
    return "experts cannot have a hidden size of " + to_string(shape.hidden) +
           " and an intermediate size of " + to_string(shape.intermediate);
  }
  if (shape.top_k <= 0 || shape.top_k > shape.experts) {
    return "a token cannot choose " + to_string(shape.top_k) + " of " +
           to_string(shape.experts) + " experts";
  }
  if (shape.held.first < 0 || shape.held_count() <= 0 ||
      shape.held_count() > shape.experts - shape.held.first) {
    return "a device cannot hold " + to_string(shape.held_count()) + " of " +
           to_string(shape.experts) + " experts, from number " +
           to_string(shape.held.first);
  }
  if (routing.groups <= 0 || shape.experts % routing.groups != 0) {
    return to_string(shape.experts) + " experts cannot form " +
           to_string(routing.groups) + " equal groups";
  }
  if (routing.top_groups <= 0 || routing.top_groups > routing.groups) {
    return "a token cannot choose " + to_string(routing.top_groups) + " of " +
           to_string(routing.groups) + " groups of experts";
  }
  const int32_t group_size = shape.experts / routing.groups;
  if (routing.top_groups < routing.groups && group_size < 2) {
    return "a group is ranked by its two best experts, but each of the " +
           to_string(routing.groups) + " groups has one";
  }
  if (shape.top_k > routing.top_groups * group_size) {
    return "a token cannot choose " + to_string(shape.top_k) +
           " experts from " + to_string(routing.top_groups) + " groups of " +
           to_string(group_size);
  }
  return "";
}

bool ExpertWeights::Load(int32_t index, const HostExpert& expert) {
  if (const std::string cause = Misfit(shape_, index, expert); !cause.empty()) {
    Fail(cause);
    return false;
  }
  loaded_[index] = Store(index, expert);
  return loaded_[index];
}

std::string ExpertWeights::Refusal(const MixArgs& args) const {
  const auto missing = std::find(loaded_.begin(), loaded_.end(), false);
  if (missing != loaded_.end()) {
    return "expert " + to_string(missing - loaded_.begin()) +
           " was never loaded";
  }
  Rows out = args.out;
  if (out.dtype == DType::kFloat32) out.dtype = shape_.dtype;
  for (const Rows& rows : {args.x, args.shared, out}) {
    if (rows.data == nullptr) continue;
    if (rows.dtype == shape_.dtype && rows.cols == shape_.hidden) continue;
    return "experts for rows of " + to_string(shape_.hidden) + " " +
           std::string(NameOf(shape_.dtype)) + " were given rows of " +
           to_string(rows.cols) + " " + std::string(NameOf(rows.dtype));
  }
  return "";
}

}  // namespace baton::kernels
