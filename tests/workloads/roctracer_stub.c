// CuPy links two functions of roctracer, which Debian does not have. It calls them only when a
// program starts or stops its profiler.
// flags: -shared -fPIC
#include <stdlib.h>

void roctracer_start(void) { abort(); }
void roctracer_stop(void) { abort(); }
