#ifndef BATON_ENGINE_BUILD_ID_H_
#define BATON_ENGINE_BUILD_ID_H_

namespace baton {

// A hash of the compilers' versions and of the sources that do a model's
// arithmetic. Builds with equal ids compute the same bits on like devices.
const char* BuildId();

}  // namespace baton

#endif  // BATON_ENGINE_BUILD_ID_H_
