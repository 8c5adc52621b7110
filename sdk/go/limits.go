package fabriq

import (
	"strings"
	"time"
	"unicode/utf8"
)

// The cluster's limits. They are checked before batching, so that one caller's bad message cannot fail another's.
const (
	nameBytesMax    = 128
	labelBytesMax   = 512
	bodyBytesMax    = 1 << 20
	headersMax      = 64
	headerBytesMax  = 1<<20 + 8<<10
	reasonBytesMax  = 2048
	valueBytesMax   = 64 << 10
	itemsMax        = 1000
	recordsMax      = 10_000
	absenceMax      = time.Hour
	outputBytesMax  = 3 << 20
	encodedBytesMax = 8<<20 - 4<<10
	day             = 24 * time.Hour
	delayMax        = 366 * day
	ttlMax          = 3660 * day
	leaseMin        = 100 * time.Millisecond
	leaseMax        = day / 2
	timeoutMax      = 5 * time.Minute
)

func checkName(name string) *Error {
	isForeign := func(c rune) bool {
		isLetter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		return !isLetter && !('0' <= c && c <= '9') && c != '-' && c != '_' && c != '.'
	}
	if name == "" || len(name) > nameBytesMax || name[0] == '.' || strings.ContainsFunc(name, isForeign) {
		const rule = "use 1 to %d ASCII letters, digits, `-`, `_` and `.`, not starting with `.`"
		return failure(ErrInvalid, "%.40q is not a valid name: "+rule, name, nameBytesMax)
	}
	return nil
}

func checkSize(what string, size, limit int, unit string) *Error {
	if size > limit {
		return failure(ErrTooLarge, "%s is too large: %d %s, and the limit is %d %s", what, size, unit, limit, unit)
	}
	return nil
}

func checkSpan(what string, span, least, most time.Duration) *Error {
	if span < least || span > most {
		return failure(ErrInvalid, "%s must be from %v to %v, not %v", what, least, most, span)
	}
	return nil
}

// checkLabel accepts a key or the like that is absent, or short text.
func checkLabel(what, label string) *Error {
	if !utf8.ValidString(label) {
		return failure(ErrInvalid, "%s is not UTF-8", what)
	}
	return checkSize(what, len(label), labelBytesMax, "bytes")
}

func checkRequiredLabel(what, label string) *Error {
	if label == "" {
		return failure(ErrInvalid, "%s is empty", what)
	}
	return checkLabel(what, label)
}
