// HTTP headers and gRPC metadata, which are read alike.
#ifndef BATON_COMMON_HEADERS_H_
#define BATON_COMMON_HEADERS_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

// Names are in lower case.
using Headers = std::vector<std::pair<std::string, std::string>>;

// The values of `Authorization: Bearer` and of `x-api-key`: none, one or two.
// They point into `headers`.
std::vector<std::string_view> PresentedKeys(const Headers& headers);

// The W3C `traceparent`, as version 00. Empty if there is none, or it is
// invalid or repeated: the standard has such a header ignored.
std::string TraceparentOf(const Headers& headers);

// The trace's id in what TraceparentOf gave, or empty.
std::string_view TraceIdOf(std::string_view traceparent);

}  // namespace baton

#endif  // BATON_COMMON_HEADERS_H_
