// Each collective against its definition. Every rank calls these together, and
// each can work out what all the others hold. They throw what they find wrong.
#ifndef BATON_KERNELS_TESTS_COLLECTIVES_CHECKS_H_
#define BATON_KERNELS_TESTS_COLLECTIVES_CHECKS_H_

#include "kernels/communicator.h"
#include "kernels/tests/rig.h"

namespace baton::kernels::test {

// Bit for bit, at several sizes and in both types: eagerly, and in a graph that
// is launched with new inputs.
void CheckAllReduce(Rig& rig, Communicator& ranks);
// Among all ranks, and in teams of two if there are such.
void CheckAllGather(Rig& rig, Communicator& ranks);
void CheckAllToAll(Rig& rig, Communicator& ranks);
void CheckMergeAttention(Rig& rig, Communicator& ranks);
// With one rank whose rows are all padding.
void CheckDispatchAndCombine(Rig& rig, Communicator& ranks);

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_COLLECTIVES_CHECKS_H_
