#ifndef BATON_KVTRANSFER_UCX_INVENTORY_H_
#define BATON_KVTRANSFER_UCX_INVENTORY_H_

#include <string>
#include <vector>

namespace baton::kvtransfer {

// The transports that UCX finds on this machine, whether or not UCX_TLS allows
// them. It opens every device to ask, so it is for diagnosis.
std::vector<std::string> FindUcxTransports();

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_INVENTORY_H_
