// What every op works on: rows of activations, weights, and the ragged batch.
#ifndef BATON_KERNELS_BATCH_H_
#define BATON_KERNELS_BATCH_H_

#include <cstddef>
#include <cstdint>

#include "kernels/dtype.h"
#include "kernels/portable.h"

namespace baton::kernels {

// A row-major matrix of activations.
struct Rows {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int32_t rows = 0;
  int32_t cols = 0;
  int64_t stride = 0;

  Rows First(int32_t count) const { return {data, dtype, count, cols, stride}; }
  Rows Columns(int32_t first, int32_t count) const {
    return {static_cast<std::byte*>(data) + first * SizeOf(dtype), dtype, rows,
            count, stride};
  }
};

// Weights of shape [outputs, inputs], in whatever form the device that loaded
// them prefers.
class Matrix {
 public:
  Matrix(int32_t rows, int32_t cols) : rows_(rows), cols_(cols) {}
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  virtual ~Matrix() = default;

  int32_t rows() const { return rows_; }
  int32_t cols() const { return cols_; }

 private:
  int32_t rows_;
  int32_t cols_;
};

// What the device remembers of each running sequence, indexed by its seat.
// Because it lives there, a step can be queued before the previous one has
// produced its tokens.
struct SequenceTable {
  int32_t* tokens = nullptr;  // [seat][position], prompt and output.
  int64_t tokens_stride = 0;
  int32_t* pages = nullptr;  // [seat][position / page size], the block table.
  int64_t pages_stride = 0;
  // Sliding layers have block tables of their own, each this far after the
  // last.
  int64_t tables_stride = 0;
  int32_t* lengths = nullptr;  // [seat], positions already in the cache.
  // [seat], or null for zeros. A position below this may lie in a shared page:
  // its row can be run again, and stores nothing.
  int32_t* floors = nullptr;
};

// Positions [begin, end) of a sequence, all in this step, are part of an image.
struct ImageSpan {
  int32_t seat = 0;
  int32_t begin = 0;
  int32_t end = 0;
  int32_t first_row = 0;  // Of Batch::image_rows.
};

// One ragged step: each sequence brings any number of consecutive positions.
//
// A batch may be padded so that one captured graph serves several sizes. A
// padding sequence has no rows, and its seat is not read. Padding rows are
// those from row_starts[num_seqs] on: their activations are unspecified, and
// they touch neither the cache nor the table.
struct Batch {
  int32_t num_seqs = 0;
  int32_t num_rows = 0;
  // Upper bounds for sizing launches. They never change a result.
  int32_t max_seq_rows = 0;
  int32_t max_seq_length = 0;  // Including this step's rows.

  SequenceTable table;
  const int32_t* seats = nullptr;       // [num_seqs], all different.
  const int32_t* row_starts = nullptr;  // [num_seqs + 1], ascending from 0.

  // A drafter's batch: its rows start this far past each length, and the
  // lengths stay as they are. Negative for any other.
  int32_t look_ahead = -1;
  // Instead, a drafter's one row lies at the last position within the length.
  bool looks_back = false;
  // No row attends to a position below this, which is 0 or 1, and no row that
  // attends lies below it. Those slots hold finite values. A draft layer's slot
  // 0 has no meaning.
  int32_t first_key = 0;

  // A step that has images is never a graph.
  const ImageSpan* images = nullptr;
  int32_t num_images = 0;
  Rows image_rows;  // What stands in for those positions' embeddings.

  // Written by BeginStep, [num_rows] each. A padding row has seat -1.
  int32_t* row_seats = nullptr;
  int32_t* row_positions = nullptr;
};

// Where the rows of a sequence of that length start.
BATON_PORTABLE int32_t FirstPosition(const Batch& batch, int32_t length) {
  if (batch.looks_back) return length > 0 ? length - 1 : 0;
  return batch.look_ahead > 0 ? length + batch.look_ahead : length;
}

// `batch` as the layers that use block table number `table` see it.
inline Batch WithTable(Batch batch, int32_t table) {
  batch.table.pages += table * batch.table.tables_stride;
  return batch;
}

// The image that `row` is part of, or null.
BATON_PORTABLE const ImageSpan* ImageOf(const Batch& batch, int32_t row) {
  for (int32_t i = 0; i < batch.num_images; ++i) {
    const ImageSpan& image = batch.images[i];
    const int32_t position = batch.row_positions[row];
    if (image.seat == batch.row_seats[row] && position >= image.begin &&
        position < image.end) {
      return &image;
    }
  }
  return nullptr;
}

// Whether `row` writes its position in the cache. Every op that stores asks.
BATON_PORTABLE bool WritesCache(const Batch& batch, int32_t row) {
  const int32_t seat = batch.row_seats[row];
  return seat >= 0 && (batch.table.floors == nullptr ||
                       batch.row_positions[row] >= batch.table.floors[seat]);
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_BATCH_H_
