/* Finds the end of the reply to a GET, by RFC 9112, 6.3. It keeps none of the bytes. */
#pragma once

#include <stdint.h>

enum stage {
    REPLY_STATUS,
    REPLY_NAME,
    REPLY_LENGTH,
    REPLY_CODING,
    REPLY_OTHER_FIELD,
    REPLY_BODY,
    REPLY_CHUNK_SIZE,
    REPLY_CHUNK_EXTENSION,
    REPLY_CHUNK,
    REPLY_TRAILER,
    REPLY_ENDED,
    REPLY_UNTIL_CLOSE,
    REPLY_UNREADABLE,
};

/* Starts zeroed. A push may put any bytes here. */
struct http_reply {
    uint64_t left; /* of the body or the chunk; before that, the number being read */
    uint16_t status;
    uint8_t stage, column;
    uint8_t name;                  /* the field that this line may be */
    uint8_t sized, coded, chunked; /* by the fields so far */
};

/* How many of the next bytes need not be read. */
uint64_t reply_blind(const struct http_reply *reply);

/* Passes over at most that many. */
void reply_skip(struct http_reply *reply, uint32_t length);

void reply_read(struct http_reply *reply, const uint8_t *bytes, uint32_t length);
