/* Checking and escaping text that users chose. It is all inline and needs only libc, so that ncclx
 * and the tools can use it without linking transport. */
#ifndef RT_TEXT_H
#define RT_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

/* The bytes of the character at the start of a terminated text, or 0 if it is not valid. */
static inline size_t rt_utf8_length(const unsigned char *at) {
    if (at[0] < 0x80)
        return 1;
    if (at[0] < 0xc2 || at[0] > 0xf4)
        return 0;
    size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    /* The second byte's range leaves out overlong forms, surrogates, and all past U+10FFFF. */
    unsigned least = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    unsigned most = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < length; i++, least = 0x80, most = 0xbf)
        if (at[i] < least || at[i] > most)
            return 0;
    return length;
}

/* Controls, line separators, and the marks that reverse the direction of what follows. */
static inline bool rt_is_control(unsigned code) {
    return code < ' ' || (code >= 0x7f && code < 0xa0) || code == 0x200e || code == 0x200f ||
           (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

typedef struct rt_shown_character {
    char text[12];
} rt_shown_character;

/* The character at `*text`, escaped if a terminal cannot safely show it. Advances `*text`. */
static inline rt_shown_character rt_show_character(const char **text) {
    const unsigned char *at = (const unsigned char *)*text;
    size_t length = rt_utf8_length(at);
    unsigned code = length <= 1 ? at[0] : at[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++)
        code = code << 6 | (at[i] & 0x3fU);
    rt_shown_character shown;
    if (length && !rt_is_control(code))
        snprintf(shown.text, sizeof shown.text, "%.*s", (int)length, *text);
    else
        snprintf(shown.text, sizeof shown.text, length > 1 ? "\\u%04x" : "\\x%02x", code);
    *text += length ? length : 1;
    return shown;
}

static inline bool rt_is_utf8(const char *text) {
    for (size_t length; *text; text += length)
        if (!(length = rt_utf8_length((const unsigned char *)text)))
            return false;
    return true;
}

/* Writes a JSON string, with its quotes, that is safe inside HTML too. Bytes that are not UTF-8
 * become U+FFFD. */
static inline void rt_put_json_string(FILE *out, const char *text) {
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = rt_utf8_length(at);
        if (!length)
            fputs("\\ufffd", out);
        else if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ' || strchr("<>&\x7f", *at))
            fprintf(out, "\\u%04x", *at);
        else
            fwrite(at, 1, length, out);
        at += length ? length : 1;
    }
    fputc('"', out);
}

#endif
