/* The head of an HTTP/1 request. One that a server might read in another way is refused. */
#pragma once

#include <stdint.h>

#define CLOSE_HEADER "Connection: close\r\n"
enum { CLOSE_SIZE = sizeof CLOSE_HEADER - 1 };

enum outcome { HEAD_PARTIAL, HEAD_WHOLE, BAD_REQUEST, NO_ROUTE, TOO_LARGE, UNAVAILABLE };

struct span {
    uint16_t at, length;
};

/* Starts zeroed. */
struct head {
    uint16_t line, scanned; /* the start of the line being read, in the end the empty one */
    struct span host;       /* without its port or a final dot */
    struct span path;       /* without its query */
    bool begun, absolute, hosted;
    bool plain; /* a GET with no field that announces a body or another protocol */
};

/* Reads on from where it stopped, so each byte is looked at a few times at most. */
enum outcome http_read(struct head *head, const uint8_t *bytes, uint32_t length);

/* Whether a whole head is a plain GET, and all of the `length` bytes. */
static inline bool http_is_lone_get(const struct head *head, uint32_t length)
{
    return head->plain && head->scanned == length;
}

/* Makes a whole head ask the server to close. `bytes` grows by CLOSE_SIZE. */
void http_ask_to_close(const struct head *head, uint8_t *bytes, uint32_t length);

/* `lower` is in lower case. */
bool same_letters(const uint8_t *bytes, const void *lower, uint32_t length);

const char *http_answer(enum outcome refusal);
