/* As lenient as clients are, since they send their next request once they see an end. */
#include "reply.h"

#include <string.h>

enum { STATUS_AT = 9, STATUS_END = 12, SWITCHING = 101, NO_CONTENT = 204, NOT_MODIFIED = 304 };

static const char VERSION[] = "http/1.", CHUNKED[] = "chunked";
static const char *const NAMES[] = {"content-length:", "transfer-encoding:"};

static bool is_at(const char *text, uint8_t column, uint8_t byte)
{
    return column < strlen(text) && (uint8_t)text[column] == byte;
}

static uint32_t digit_of(uint8_t byte)
{
    if (byte - '0' + 0U < 10)
        return byte - '0';
    return byte - 'a' + 0U < 6 ? byte - 'a' + 10U : UINT32_MAX;
}

static void add_digit(struct http_reply *reply, uint8_t byte, uint32_t base)
{
    if (digit_of(byte) >= base || reply->left >> 59)
        reply->stage = REPLY_UNREADABLE;
    else
        reply->left = reply->left * base + digit_of(byte);
}

static void read_status(struct http_reply *reply, uint8_t byte)
{
    uint8_t column = reply->column;
    if (column >= STATUS_END)
        return;
    reply->column++;
    if (column >= STATUS_AT && digit_of(byte) < 10)
        reply->status = (uint16_t)(reply->status * 10 + digit_of(byte));
    else if (column >= STATUS_AT || (column < strlen(VERSION) && !is_at(VERSION, column, byte)))
        reply->stage = REPLY_UNREADABLE;
}

static void read_name(struct http_reply *reply, uint8_t byte)
{
    if (!reply->column)
        reply->name = byte == 't';
    if (!is_at(NAMES[!!reply->name], reply->column++, byte)) {
        reply->stage = REPLY_OTHER_FIELD;
    } else if (byte == ':' && reply->name) {
        reply->stage = REPLY_CODING;
        reply->coded = true;
        reply->column = 0;
    } else if (byte == ':') {
        reply->stage = REPLY_LENGTH;
        reply->sized = true;
        reply->left = 0;
    }
}

static void read_within_line(struct http_reply *reply, uint8_t byte)
{
    bool blank = byte == ' ' || byte == '\t';
    if (reply->stage == REPLY_STATUS) {
        read_status(reply, byte);
    } else if (reply->stage == REPLY_NAME && !(blank && reply->column)) {
        read_name(reply, byte);
    } else if (reply->stage == REPLY_LENGTH && !blank) {
        add_digit(reply, byte, 10);
    } else if (reply->stage == REPLY_CODING && !blank) {
        reply->column = is_at(CHUNKED, reply->column, byte) ? reply->column + 1 : 0;
    } else if (reply->stage == REPLY_CHUNK_SIZE && reply->column && (blank || byte == ';')) {
        reply->stage = REPLY_CHUNK_EXTENSION;
    } else if (reply->stage == REPLY_CHUNK_SIZE) {
        add_digit(reply, byte, 16);
        reply->column = 1;
    } else if (reply->stage == REPLY_TRAILER) {
        reply->column = 1;
    }
}

static void end_head(struct http_reply *reply)
{
    if (reply->status == NO_CONTENT || reply->status == NOT_MODIFIED)
        reply->stage = REPLY_ENDED;
    else if (reply->status / 100 == 1)
        *reply = (struct http_reply){.stage = reply->status == SWITCHING ? REPLY_UNTIL_CLOSE : 0};
    else if (reply->coded)
        *reply =
            (struct http_reply){.stage = reply->chunked ? REPLY_CHUNK_SIZE : REPLY_UNTIL_CLOSE};
    else if (reply->sized)
        reply->stage = reply->left ? REPLY_BODY : REPLY_ENDED;
    else
        reply->stage = REPLY_UNTIL_CLOSE;
}

static void end_line(struct http_reply *reply)
{
    uint8_t stage = reply->stage, column = reply->column;
    reply->column = 0;
    if (stage == REPLY_CODING)
        reply->chunked = column == strlen(CHUNKED);
    if (stage == REPLY_STATUS && column)
        reply->stage = column == STATUS_END ? REPLY_NAME : REPLY_UNREADABLE;
    else if (stage == REPLY_NAME && !column)
        end_head(reply);
    else if (stage >= REPLY_NAME && stage <= REPLY_OTHER_FIELD)
        reply->stage = REPLY_NAME;
    else if ((stage == REPLY_CHUNK_SIZE || stage == REPLY_CHUNK_EXTENSION) && column)
        reply->stage = reply->left ? REPLY_CHUNK : REPLY_TRAILER;
    else if (stage == REPLY_TRAILER && !column)
        reply->stage = REPLY_ENDED;
}

uint64_t reply_blind(const struct http_reply *reply)
{
    if (reply->stage > REPLY_ENDED)
        return UINT64_MAX;
    return reply->stage == REPLY_BODY || reply->stage == REPLY_CHUNK ? reply->left : 0;
}

void reply_skip(struct http_reply *reply, uint32_t length)
{
    if (!length || reply->stage > REPLY_ENDED)
        return;
    reply->left -= length;
    if (!reply->left)
        reply->stage = reply->stage == REPLY_BODY ? REPLY_ENDED : REPLY_CHUNK_SIZE;
}

void reply_read(struct http_reply *reply, const uint8_t *bytes, uint32_t length)
{
    for (uint32_t at = 0; at < length && reply->stage < REPLY_ENDED;) {
        uint64_t blind = reply_blind(reply);
        if (blind) {
            uint32_t part = blind < length - at ? (uint32_t)blind : length - at;
            reply_skip(reply, part);
            at += part;
            continue;
        }
        uint8_t byte = bytes[at++];
        if (byte == '\n')
            end_line(reply);
        else if (byte != '\r')
            read_within_line(reply, byte - 'A' + 0U < 26 ? byte | 32 : byte);
    }
}
