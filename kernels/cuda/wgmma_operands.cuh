// A warpgroup product's sums as operands of an asm statement, for each width.
// BATON_SUMS_n lists those of an array called `sums`, and BATON_NAMES_n names
// them if they come first. BATON_WIDTHS(F) calls F with each width and the
// names of the seven operands after its sums.
#ifndef BATON_KERNELS_CUDA_WGMMA_OPERANDS_CUH_
#define BATON_KERNELS_CUDA_WGMMA_OPERANDS_CUH_

#define BATON_FOUR_SUMS(i) \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define BATON_SIXTEEN_SUMS(i)                                         \
  BATON_FOUR_SUMS(i), BATON_FOUR_SUMS(i + 4), BATON_FOUR_SUMS(i + 8), \
      BATON_FOUR_SUMS(i + 12)
#define BATON_SUMS_8 BATON_FOUR_SUMS(0)
#define BATON_SUMS_16 BATON_SUMS_8, BATON_FOUR_SUMS(4)
#define BATON_SUMS_32 BATON_SIXTEEN_SUMS(0)
#define BATON_SUMS_64 BATON_SUMS_32, BATON_SIXTEEN_SUMS(16)
#define BATON_SUMS_96 BATON_SUMS_64, BATON_SIXTEEN_SUMS(32)
#define BATON_SUMS_128 BATON_SUMS_96, BATON_SIXTEEN_SUMS(48)
#define BATON_SUMS_160 BATON_SUMS_128, BATON_SIXTEEN_SUMS(64)
#define BATON_SUMS_192 BATON_SUMS_160, BATON_SIXTEEN_SUMS(80)
#define BATON_SUMS_224 BATON_SUMS_192, BATON_SIXTEEN_SUMS(96)
#define BATON_SUMS_256 BATON_SUMS_224, BATON_SIXTEEN_SUMS(112)

#define BATON_NAMES_8 "%0,%1,%2,%3"
#define BATON_NAMES_16 BATON_NAMES_8 ",%4,%5,%6,%7"
#define BATON_NAMES_32 BATON_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define BATON_NAMES_64 \
  BATON_NAMES_32       \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define BATON_NAMES_96 \
  BATON_NAMES_64       \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define BATON_NAMES_128 \
  BATON_NAMES_96        \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define BATON_NAMES_160 \
  BATON_NAMES_128       \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define BATON_NAMES_192 \
  BATON_NAMES_160       \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define BATON_NAMES_224                  \
  BATON_NAMES_192                        \
  ",%96,%97,%98,%99,%100,%101,%102,%103" \
  ",%104,%105,%106,%107,%108,%109,%110,%111"
#define BATON_NAMES_256                      \
  BATON_NAMES_224                            \
  ",%112,%113,%114,%115,%116,%117,%118,%119" \
  ",%120,%121,%122,%123,%124,%125,%126,%127"

#define BATON_WIDTHS(F)                                          \
  F(8, "%4", "%5", "%6", "%7", "%8", "%9", "%10")                \
  F(16, "%8", "%9", "%10", "%11", "%12", "%13", "%14")           \
  F(32, "%16", "%17", "%18", "%19", "%20", "%21", "%22")         \
  F(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38")         \
  F(96, "%48", "%49", "%50", "%51", "%52", "%53", "%54")         \
  F(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70")        \
  F(160, "%80", "%81", "%82", "%83", "%84", "%85", "%86")        \
  F(192, "%96", "%97", "%98", "%99", "%100", "%101", "%102")     \
  F(224, "%112", "%113", "%114", "%115", "%116", "%117", "%118") \
  F(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

#endif  // BATON_KERNELS_CUDA_WGMMA_OPERANDS_CUH_
