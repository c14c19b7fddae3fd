// These libraries are not instrumented, so ThreadSanitizer sees their calls to
// malloc, free and memcpy, but not what orders them: their own atomics or, when
// UCX serves a peer's read, a message from another process. A line hides only
// the calls that its library makes itself, never an access by Baton's code,
// even code that the library calls back.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libabsl_cord.so\n"
         "called_from_lib:libabsl_cord_internal.so\n"
         "called_from_lib:libabsl_graphcycles_internal.so\n"
         "called_from_lib:libabsl_random_internal_pool_urbg.so\n"
         "called_from_lib:libabsl_status.so\n"
         "called_from_lib:libabsl_time_zone.so\n"
         "called_from_lib:libgpr.so\n"
         "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n"
         "called_from_lib:libupb.so\n"
         "called_from_lib:libucp.so\n"
         "called_from_lib:libucs.so\n"
         "called_from_lib:libuct.so\n"
         // At exit UCX unlocks these mutexes of its own without holding them.
         "mutex:^uc*_once$\n";
}
