#ifndef BATON_ROUTER_LIVE_SET_H_
#define BATON_ROUTER_LIVE_SET_H_

#include "common/live_set.h"  // IWYU pragma: export

#endif  // BATON_ROUTER_LIVE_SET_H_
