// Another vendor's tool, for HSA_TOOLS_LIB. It wraps entries of the API table and counts calls.
// flags: -shared -fPIC
#include <pthread.h>

#include <stdint.h>
#include <hsa/hsa.h>

#include <atomic>

// The tables' headers do not build outside ROCr in every release, so slots are given by number.
enum { HEADER_WORDS = 2, SYSTEM_GET_INFO = 2, ADD_WRITE_INDEX = 24, GET_EXTENSION_TABLE = 98, CORE_SLOTS = 125 };

static void **core;
static std::atomic<uint64_t> reservations[2];

// Layer 0 is installed when the runtime starts, and layer 1 on request.
template <int Layer> struct Wrapper {
    static inline decltype(&hsa_queue_add_write_index_screlease) next;

    static uint64_t reserve(const hsa_queue_t *queue, uint64_t count) {
        reservations[Layer]++;
        return next(queue, count);
    }

    static void install() {
        next = (decltype(next))core[ADD_WRITE_INDEX];
        core[ADD_WRITE_INDEX] = (void *)reserve;
    }
};

static decltype(&hsa_system_get_info) next_get_info;

// Two attributes unwind the caller's stack, as an exception and as a cancellation do.
static hsa_status_t get_info(int attribute, void *value) {
    if (attribute == -1) throw 42;
    if (attribute == -2) {
        pthread_cancel(pthread_self());
        pthread_testcancel();
    }
    return next_get_info((hsa_system_info_t)attribute, value);
}

// In the loader extension's table. A listing of the code objects begins with this query.
enum { LOADER = 0x201, QUERY_SEGMENTS = 1 };
static hsa_status_t (*next_query_segments)(void *, size_t *);
static decltype(&hsa_system_get_major_extension_table) next_get_table;
static std::atomic<void (*)()> during_listing;

static hsa_status_t query_segments(void *segments, size_t *count) {
    hsa_status_t status = next_query_segments(segments, count);
    if (auto callback = segments ? during_listing.exchange(nullptr) : nullptr) callback();
    return status;
}

static hsa_status_t get_table(uint16_t extension, uint16_t major, size_t bytes, void **table) {
    hsa_status_t status = next_get_table(extension, major, bytes, table);
    if (extension == LOADER && status == HSA_STATUS_SUCCESS) {
        next_query_segments = (decltype(next_query_segments))table[QUERY_SEGMENTS];
        table[QUERY_SEGMENTS] = (void *)query_segments;
    }
    return status;
}

extern "C" {
bool OnLoad(void **root, uint64_t, uint64_t, const char *const *) {
    core = (void **)root[HEADER_WORDS] + HEADER_WORDS;
    Wrapper<0>::install();
    next_get_info = (decltype(next_get_info))core[SYSTEM_GET_INFO];
    core[SYSTEM_GET_INFO] = (void *)get_info;
    next_get_table = (decltype(next_get_table))core[GET_EXTENSION_TABLE];
    core[GET_EXTENSION_TABLE] = (void *)get_table;
    return true;
}

void *rocprofiler_configure(uint32_t, const char *, uint32_t, void *) { return nullptr; }

// Calls back once, on the thread that next lists the code objects.
void tool_during_listing(void (*callback)()) { during_listing = callback; }

void tool_wrap_again() { Wrapper<1>::install(); }

uint64_t tool_reservations(int layer) { return reservations[layer]; }

uint64_t tool_table_digest() {
    uint64_t digest = 0;
    for (int slot = 0; slot < CORE_SLOTS; slot++) digest = digest * 31 + (uint64_t)core[slot];
    return digest;
}

// Passes the table off as one of a future release.
void tool_set_major_version(uint32_t major) { *(uint32_t *)(core - HEADER_WORDS) = major; }
void tool_claim_more_slots(uint32_t slots) { ((uint32_t *)(core - HEADER_WORDS))[1] += 8 * slots; }
}
