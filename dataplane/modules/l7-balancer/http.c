#include "http.h"

#include <string.h>

struct text {
    const uint8_t *at, *end;
};

bool same_letters(const uint8_t *bytes, const void *lower, uint32_t length)
{
    for (uint32_t at = 0; at < length; at++)
        if ((bytes[at] - 'A' + 0U < 26 ? bytes[at] | 32 : bytes[at]) !=
            ((const uint8_t *)lower)[at])
            return false;
    return true;
}

static bool skip(struct text *text, const char *lower)
{
    uint32_t length = (uint32_t)strlen(lower);
    bool found = text->end - text->at >= length && same_letters(text->at, lower, length);
    text->at += found ? length : 0;
    return found;
}

static bool is(struct text text, const char *lower)
{
    return skip(&text, lower) && text.at == text.end;
}

/* Takes what comes before the first of `stops`. */
static struct text until(struct text *text, const char *stops)
{
    const uint8_t *start = text->at;
    while (text->at < text->end && !strchr(stops, *text->at))
        text->at++;
    return (struct text){start, text->at};
}

static bool is_token(struct text text)
{
    for (const uint8_t *at = text.at; at < text.end; at++)
        if (*at <= ' ' || *at >= 127 || strchr("\"(),/:;<=>?@[\\]{}", *at))
            return false;
    return text.at < text.end;
}

static struct span span_of(struct text text, const uint8_t *bytes)
{
    return (struct span){(uint16_t)(text.at - bytes), (uint16_t)(text.end - text.at)};
}

static bool read_host(struct head *head, const uint8_t *bytes, struct text text)
{
    struct text rest = text;
    bool literal = skip(&rest, "[");
    until(&rest, literal ? "] \t@,/" : ": \t@,/");
    if (literal && !skip(&rest, "]"))
        return false;
    struct text host = {text.at, rest.at};
    if (skip(&rest, ":"))
        while (rest.at < rest.end && *rest.at - '0' + 0U < 10)
            rest.at++;
    if (host.at < host.end && host.end[-1] == '.')
        host.end--;
    head->host = span_of(host, bytes);
    return rest.at == rest.end;
}

static bool read_request_line(struct head *head, const uint8_t *bytes, struct text line)
{
    head->plain = line.end - line.at > 4 && !memcmp(line.at, "GET ", 4);
    if (!is_token(until(&line, " ")) || !skip(&line, " "))
        return false;
    struct text target = until(&line, " \t");
    if (target.at == target.end || !skip(&line, " http/1.") || line.end - line.at != 1)
        return false;
    head->absolute = skip(&target, "http://") || skip(&target, "https://");
    if (head->absolute && !read_host(head, bytes, until(&target, "/?#")))
        return false;
    head->path = span_of(until(&target, "?#"), bytes);
    return true;
}

static bool read_field(struct head *head, const uint8_t *bytes, struct text line)
{
    struct text name = until(&line, ":");
    if (!is_token(name) || !skip(&line, ":"))
        return false;
    head->plain &=
        !is(name, "content-length") && !is(name, "transfer-encoding") && !is(name, "upgrade");
    if (!is(name, "host"))
        return true;
    if (head->hosted)
        return false;
    head->hosted = true;
    while (line.at < line.end && (*line.at == ' ' || *line.at == '\t'))
        line.at++;
    while (line.at < line.end && (line.end[-1] == ' ' || line.end[-1] == '\t'))
        line.end--;
    return head->absolute || read_host(head, bytes, line);
}

enum outcome http_read(struct head *head, const uint8_t *bytes, uint32_t length)
{
    while (head->scanned < length) {
        const uint8_t *at = bytes + head->scanned++;
        bool after_return = at > bytes && at[-1] == '\r';
        if (*at != '\n') {
            if (after_return || (*at < ' ' && *at != '\t' && *at != '\r'))
                return BAD_REQUEST;
            continue;
        }
        struct text line = {bytes + head->line, at - after_return};
        if (line.at == line.end && head->begun)
            return HEAD_WHOLE;
        if (line.at < line.end) {
            if (!(head->begun ? read_field : read_request_line)(head, bytes, line))
                return BAD_REQUEST;
            head->begun = true;
        }
        head->line = head->scanned;
    }
    return HEAD_PARTIAL;
}

void http_ask_to_close(const struct head *head, uint8_t *bytes, uint32_t length)
{
    [[gnu::nonstring]] static const uint8_t close[10] = "close     ";
    /* Servers differ on which of two Connection headers counts. */
    for (struct text rest = {bytes, bytes + head->line}; rest.at < rest.end; rest.at++) {
        struct text line = until(&rest, "\n");
        if (!skip(&line, "connection:"))
            continue;
        while (line.at < line.end)
            if (skip(&line, "keep-alive"))
                memcpy(bytes + (line.at - bytes) - sizeof close, close, sizeof close);
            else
                line.at++;
    }
    memmove(bytes + head->line + CLOSE_SIZE, bytes + head->line, length - head->line);
    memcpy(bytes + head->line, CLOSE_HEADER, CLOSE_SIZE);
}

#define ANSWER(status) "HTTP/1.1 " status "\r\nContent-Length: 0\r\n" CLOSE_HEADER "\r\n"

const char *http_answer(enum outcome refusal)
{
    switch (refusal) {
    case NO_ROUTE:
        return ANSWER("404 Not Found");
    case TOO_LARGE:
        return ANSWER("431 Request Header Fields Too Large");
    case UNAVAILABLE:
        return ANSWER("503 Service Unavailable");
    default:
        return ANSWER("400 Bad Request");
    }
}
