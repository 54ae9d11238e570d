#include "core/address.h"

#include <rt/channel.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void rt_address_begin(char address[RT_MAX_ADDRESS], const rt_identity *identity) {
    snprintf(address, RT_MAX_ADDRESS, "rt%d:%016" PRIx64 ":%016" PRIx64 "%016" PRIx64,
             RT_WIRE_VERSION, identity->id, identity->secret[0], identity->secret[1]);
}

/* Providers in a row with the same section share it, as in ";verbs,tcp=192.0.2.1:80". */
rt_status rt_address_append(char address[RT_MAX_ADDRESS], rt_provider provider,
                            const char *section) {
    char *last = strrchr(address, ';'), *equals = last ? strchr(last, '=') : NULL;
    bool shares = equals && strcmp(equals + 1, section) == 0;
    size_t used = shares ? (size_t)(equals - address) : strlen(address);
    int length = snprintf(address + used, RT_MAX_ADDRESS - used, "%c%s=%s", shares ? ',' : ';',
                          rt_provider_name(provider), section);
    if (used + (size_t)length >= RT_MAX_ADDRESS)
        return rt_fail(RT_SYSTEM_ERROR, "the transport's address would be too long");
    return RT_OK;
}

static bool skip(const char **text, char expected) {
    if (**text != expected)
        return false;
    ++*text;
    return true;
}

static bool read_version(const char **text, unsigned *version) {
    size_t digits = strspn(*text, "0123456789");
    *version = 0;
    for (size_t i = 0; i < digits; i++)
        *version = *version * 10 + (unsigned)(*(*text)++ - '0');
    return digits > 0 && digits < 10;
}

static bool read_word(const char **text, uint64_t *word) {
    if (strspn(*text, "0123456789abcdef") < 16)
        return false;
    *word = 0;
    for (int i = 0; i < 16; i++, ++*text)
        *word = *word << 4 | (uint64_t)(**text <= '9' ? **text - '0' : **text - 'a' + 10);
    return true;
}

static rt_status malformed(const char *flaw) {
    return rt_fail(RT_INVALID_ARGUMENT,
                   "the address %s: pass the peer's rt_address whole and unchanged", flaw);
}

rt_status rt_address_parse(const char *address, rt_identity *identity) {
    size_t length = strnlen(address, RT_MAX_ADDRESS);
    if (length == RT_MAX_ADDRESS)
        return malformed("is too long");
    for (size_t i = 0; i < length; i++)
        if (address[i] <= ' ' || address[i] > '~')
            return malformed("holds a space or an unprintable character");
    const char *text = address;
    unsigned version;
    if (!skip(&text, 'r') || !skip(&text, 't') || !read_version(&text, &version) ||
        !skip(&text, ':'))
        return malformed("is not a transport's");
    if (version != RT_WIRE_VERSION)
        return rt_fail_wire_version(version);
    if (!read_word(&text, &identity->id) || identity->id == 0 || !skip(&text, ':') ||
        !read_word(&text, &identity->secret[0]) || !read_word(&text, &identity->secret[1]) ||
        *text != ';')
        return malformed("is damaged or cut short");
    while (skip(&text, ';')) {
        size_t name = strcspn(text, "=;"), whole = strcspn(text, ";");
        if (name == 0 || whole <= name + 1 || whole - name > RT_SECTION_BYTES)
            return malformed("has a damaged section");
        text += whole;
    }
    return RT_OK;
}

bool rt_address_section(const char *address, rt_provider provider, char section[RT_SECTION_BYTES]) {
    const char *wanted = rt_provider_name(provider);
    for (const char *text = strchr(address, ';'); text && *text;) {
        size_t length = strcspn(++text, ",=;");
        const char *equals = strchr(text, '=');
        if (equals && length == strlen(wanted) && memcmp(text, wanted, length) == 0) {
            snprintf(section, RT_SECTION_BYTES, "%.*s", (int)strcspn(equals + 1, ";"), equals + 1);
            return true;
        }
        text = text[length] == ',' ? text + length : strchr(text, ';');
    }
    return false;
}

bool rt_address_offers(const char *address, rt_provider provider) {
    char section[RT_SECTION_BYTES];
    return rt_address_section(address, provider, section);
}
