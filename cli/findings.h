// What `baton doctor` concludes from a router's diagnosis. Pure.
#ifndef BATON_CLI_FINDINGS_H_
#define BATON_CLI_FINDINGS_H_

#include <string>
#include <vector>

#include "baton/v1/admin.pb.h"

namespace baton::cli {

// Why it is not usable; empty if it is.
std::string ProblemOf(const v1::DiagnoseResponse::Worker& worker);
std::string ProblemOf(const v1::DiagnoseResponse::Link& link);

// One line for each worker and link that is not usable.
std::vector<std::string> Problems(const v1::DiagnoseResponse& diagnosis);

// What works, but worse than it could, and what to do about it. Each kind is
// one line, which names all that it concerns.
std::vector<std::string> Warnings(const v1::DiagnoseResponse& diagnosis);

}  // namespace baton::cli

#endif  // BATON_CLI_FINDINGS_H_
