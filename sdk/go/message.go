package fabriq

import (
	"cmp"
	"time"
)

// A Message is what a program pushes. Every field may be left out. The SDK keeps no reference to it.
type Message struct {
	// Body is up to 1 MiB.
	Body []byte
	// Key puts the message in order: a key's messages are delivered one at a time.
	Key     string
	Headers Headers
	// Delay replaces the queue's own delay.
	Delay time.Duration
	// At gives the delay as a time, by this machine's clock. One in the past is no delay, whatever the queue's.
	At time.Time
	// Priority is served highest first.
	Priority uint8
	// DedupID makes the queue confirm a repeat within its window without storing it.
	DedupID string
	// Tenant keeps one customer's backlog from holding up the others.
	Tenant string
}

// Text makes a message that has only a body.
func Text(body string) Message { return Message{Body: []byte(body)} }

// An Output is a message that is pushed to a queue or topic as another is finished.
type Output struct {
	To string
	Message
}

type wireMessage struct {
	To       string   `json:"to,omitempty"`
	Body     *string  `json:"body,omitempty"`
	Binary   []byte   `json:"body_base64,omitempty"`
	Key      string   `json:"key,omitempty"`
	Headers  Headers  `json:"headers,omitempty"`
	Delay    *seconds `json:"delay,omitempty"`
	Priority uint8    `json:"priority,omitempty"`
	DedupID  string   `json:"dedup_id,omitempty"`
	Tenant   string   `json:"tenant,omitempty"`
}

func (m Message) toWire(trace traceHeaders) (wireMessage, *Error) {
	if m.Delay != 0 && !m.At.IsZero() {
		return wireMessage{}, failure(ErrInvalid, "the message has both a Delay and a time At")
	}
	if !m.At.IsZero() {
		m.Delay = max(time.Until(m.At), 0)
	}
	if err := cmp.Or(
		checkSize("the message body", len(m.Body), bodyBytesMax, "bytes"),
		checkLabel("the key", m.Key),
		checkLabel("the deduplication id", m.DedupID),
		checkLabel("the tenant", m.Tenant),
		checkSpan("the delay", m.Delay, 0, delayMax),
		m.Headers.check(),
	); err != nil {
		return wireMessage{}, err
	}
	wire := wireMessage{Key: m.Key, Priority: m.Priority, DedupID: m.DedupID, Tenant: m.Tenant}
	wire.Headers = trace.addTo(m.Headers)
	wire.Body, wire.Binary = textOrBinary(m.Body)
	if m.Delay != 0 || !m.At.IsZero() {
		delay := seconds(m.Delay)
		wire.Delay = &delay
	}
	return wire, nil
}

// wireOutputs is an item of ack-and-push or, with a progress, the request of push-part.
type wireOutputs struct {
	Receipt  string        `json:"receipt"`
	Progress *uint64       `json:"progress,omitempty"`
	Outputs  []wireMessage `json:"outputs"`
}

func encodeOutputs(receipt string, progress *uint64, outputs []Output, trace traceHeaders) ([]byte, *Error) {
	const what = "the list of outputs"
	if err := checkSize(what, len(outputs), itemsMax, "messages"); err != nil {
		return nil, err
	}
	wire := wireOutputs{receipt, progress, make([]wireMessage, len(outputs))}
	size := 0
	for i, output := range outputs {
		message, err := output.toWire(trace)
		size += len(output.Body)
		if err = cmp.Or(err, checkName(output.To), checkSize(what, size, outputBytesMax, "bytes")); err != nil {
			return nil, err
		}
		message.To = output.To
		wire.Outputs[i] = message
	}
	encoded := encode(wire)
	return encoded, checkSize(what, len(encoded), encodedBytesMax, "bytes of JSON")
}
