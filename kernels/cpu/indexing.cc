// The ops that only look things up and copy them.
#include <stdexcept>
#include <string>

#include "kernels/cpu/kernels.h"

namespace baton::kernels::cpu {

void BeginStep(const Batch& batch) {
  int32_t row = 0;
  for (int32_t seq = 0; seq < batch.num_seqs; ++seq) {
    if (row == batch.row_starts[seq + 1]) continue;
    const int32_t seat = batch.seats[seq];
    int32_t position = FirstPosition(batch, batch.table.lengths[seat]);
    for (; row < batch.row_starts[seq + 1]; ++row) {
      batch.row_seats[row] = seat;
      batch.row_positions[row] = position++;
    }
    if (batch.look_ahead < 0) batch.table.lengths[seat] = position;
  }
  for (; row < batch.num_rows; ++row) {
    batch.row_seats[row] = -1;
    batch.row_positions[row] = 0;
  }
}

void Embed(const Batch& batch, const CpuMatrix& embeddings, Rows out) {
  for (int32_t row = 0; row < batch.num_rows; ++row) {
    const int32_t seat = batch.row_seats[row];
    if (seat < 0) {
      ClearRow(out, row);
      continue;
    }
    const int32_t token = batch.table.tokens[seat * batch.table.tokens_stride +
                                             batch.row_positions[row]];
    if (token < 0 || token >= embeddings.rows()) {
      throw std::out_of_range("token " + std::to_string(token) +
                              " is outside the vocabulary of " +
                              std::to_string(embeddings.rows()));
    }
    Convert(embeddings.Row(token), embeddings.dtype(), BytesOf(out, row),
            out.dtype, out.cols);
  }
}

void GatherRows(Rows from, const int32_t* indices, Rows out) {
  for (int32_t row = 0; row < out.rows; ++row) {
    const int32_t index = indices == nullptr ? row : indices[row];
    if (index < 0) {
      ClearRow(out, row);
    } else {
      Convert(BytesOf(from, index), from.dtype, BytesOf(out, row), out.dtype,
              out.cols);
    }
  }
}

}  // namespace baton::kernels::cpu
