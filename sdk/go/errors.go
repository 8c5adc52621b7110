package fabriq

import (
	"context"
	"errors"
	"fmt"
)

// A Kind says what went wrong. Test for one with [errors.Is]. A newer server may give kinds that are not listed.
type Kind string

const (
	ErrInvalid     Kind = "invalid"      // A URL, name, setting or other argument is not valid.
	ErrTooLarge    Kind = "too_large"    // A size or count is past its limit.
	ErrDenied      Kind = "denied"       // The access key is wrong or revoked, or the node is of another cluster.
	ErrForbidden   Kind = "forbidden"    // The access key lacks the right.
	ErrNotFound    Kind = "not_found"    // There is no such queue, topic, group, table or watch.
	ErrConflict    Kind = "conflict"     // The change contradicts what exists, or a topic has no subscription.
	ErrFull        Kind = "full"         // The queue or a disk is full.
	ErrLeaseLost   Kind = "lease_lost"   // The lease ended first, or a reader has lost its partition.
	ErrOutOfRange  Kind = "out_of_range" // Retention has overtaken a reader's offset, or it is past the end.
	ErrUnavailable Kind = "unavailable"  // No answer came before the time-out, or before the context ended.
)

func (k Kind) Error() string { return string(k) }

var (
	// ErrOutcomeUnknown matches, with [errors.Is], each [Error] whose OutcomeUnknown is true.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrEmpty is what [Client.Pop] returns when no message came.
	ErrEmpty = errors.New("the queue has no ready message")
	// ErrNoRow is what [Table.Get] returns when the key has no row.
	ErrNoRow = errors.New("the table has no such row")
	// ErrClosed is the cause of the [Error] that a closed client or reader gives.
	ErrClosed = errors.New("the client is closed")
)

// An Error is an operation that failed, or whose outcome is unknown.
type Error struct {
	Kind    Kind
	Message string
	// OutcomeUnknown is false if the operation did not take effect and never will. If true, it may have, or may yet.
	OutcomeUnknown bool
	// Target names the queue or topic that refused an output.
	Target string

	cause error
}

func (e *Error) Error() string {
	if e.OutcomeUnknown {
		return "outcome unknown: " + e.Message
	}
	return "failed: " + e.Message
}

// Is matches the error's [Kind], and [ErrOutcomeUnknown].
func (e *Error) Is(target error) bool {
	return target == error(e.Kind) || target == ErrOutcomeUnknown && e.OutcomeUnknown
}

// Unwrap gives the cause, if any, such as [context.Canceled].
func (e *Error) Unwrap() error { return e.cause }

func failure(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func caused(kind Kind, what string, cause error) *Error {
	return &Error{Kind: kind, Message: what + ": " + cause.Error(), cause: cause}
}

func interrupted(ctx context.Context) *Error {
	if context.Cause(ctx) == ErrClosed {
		return closed()
	}
	return caused(ErrUnavailable, "the caller stopped waiting", ctx.Err())
}

func closed() *Error {
	return &Error{Kind: ErrInvalid, Message: ErrClosed.Error(), cause: ErrClosed}
}

// behind is the error of a message or write that was held back, so that it does not overtake one that failed.
func behind(first *Error) *Error {
	return failure(first.Kind, "it was not sent, because an earlier one was not confirmed: %s", first.Message)
}

func (e *Error) labelled(outcomeUnknown bool) *Error {
	labelled := *e
	labelled.OutcomeUnknown = outcomeUnknown
	return &labelled
}

// orNil keeps a nil *Error from becoming an error that is not nil.
func (e *Error) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

type wireError struct {
	Code           Kind   `json:"code"`
	Message        string `json:"message"`
	OutcomeUnknown bool   `json:"outcome_unknown"`
	LeaseLost      bool   `json:"lease_lost"`
	OutOfRange     bool   `json:"out_of_range"`
	Target         string `json:"target"`
}

func (w *wireError) toError() *Error {
	err := &Error{Kind: w.Code, Message: w.Message, OutcomeUnknown: w.OutcomeUnknown, Target: w.Target}
	if w.LeaseLost {
		err.Kind = ErrLeaseLost
	}
	if w.OutOfRange {
		err.Kind = ErrOutOfRange
	}
	return err
}
