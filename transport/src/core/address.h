/* An address reads "rtVERSION:ID:SECRET;shm=SECTION;verbs,tcp=SECTION", with the id and the secret
 * in hexadecimal. Sections of unknown providers are ignored. */
#ifndef RT_ADDRESS_H
#define RT_ADDRESS_H

#include "core/provider.h"

void rt_address_begin(char address[RT_MAX_ADDRESS], const rt_identity *identity);
rt_status rt_address_append(char address[RT_MAX_ADDRESS], rt_provider provider,
                            const char *section);

/* Checks untrusted text. No error repeats it, since it may hold a secret. */
rt_status rt_address_parse(const char *address, rt_identity *identity);

/* Finds a provider's section in an address that has been parsed. */
bool rt_address_section(const char *address, rt_provider provider, char section[RT_SECTION_BYTES]);

#endif
