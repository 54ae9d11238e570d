/* The local address that peers are known to reach. It uses atomics, since a lock could be held
 * during a fork. */
#include "net/net.h"

#include <stdatomic.h>
#include <string.h>

typedef struct address_words {
    uint64_t high, low;
} address_words;

static _Atomic uint64_t preferred_high, preferred_low;
static atomic_int holders;

/* IPv4 addresses take their IPv6 form. NULL gives "::", which no interface has. */
static address_words words_of(const struct sockaddr *address) {
    const rt_net_address *either = (const void *)address;
    uint8_t bytes[sizeof(address_words)] = {0};
    if (address && address->sa_family == AF_INET) {
        bytes[10] = bytes[11] = 0xff;
        memcpy(bytes + 12, &either->v4.sin_addr, sizeof either->v4.sin_addr);
    } else if (address) {
        memcpy(bytes, &either->v6.sin6_addr, sizeof bytes);
    }
    address_words words;
    memcpy(&words, bytes, sizeof words);
    return words;
}

void rt_net_prefer_begin(const struct sockaddr *address) {
    address_words words = words_of(address);
    atomic_store(&preferred_high, words.high);
    atomic_store(&preferred_low, words.low);
    atomic_fetch_add(&holders, 1);
}

void rt_net_prefer_end(void) {
    atomic_fetch_sub(&holders, 1);
}

bool rt_net_is_preferred(const struct sockaddr *address) {
    address_words words = words_of(address);
    return atomic_load(&holders) > 0 && words.high == atomic_load(&preferred_high) &&
           words.low == atomic_load(&preferred_low);
}
