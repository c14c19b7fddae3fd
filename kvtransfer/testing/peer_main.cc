#include "kvtransfer/testing/sides.h"

int main(int argc, char** argv) {
  return baton::kvtransfer::testing::ServeAsPeer({argv, argv + argc});
}
