package fabriq

import (
	"cmp"
	"encoding/json"
)

// Headers are names with values, which may be any bytes. Names are case-sensitive, and one may have several values.
type Headers map[string][]string

// Get gives the first value of a name, or "".
func (h Headers) Get(name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (h Headers) measure() (count, bytes int) {
	for name, values := range h {
		for _, value := range values {
			count++
			bytes += len(name) + len(value)
		}
	}
	return count, bytes
}

func (h Headers) check() *Error {
	for name := range h {
		if err := checkRequiredLabel("a header name", name); err != nil {
			return err
		}
	}
	count, bytes := h.measure()
	return cmp.Or(
		checkSize("the list of headers", count, headersMax, "headers"),
		checkSize("the list of headers", bytes, headerBytesMax, "bytes"),
	)
}

// MarshalJSON writes the headers as the HTTP API takes them.
func (h Headers) MarshalJSON() ([]byte, error) {
	wire := make(object, len(h))
	for name, values := range h {
		if len(values) > 1 {
			wire[name] = object{"base64": convertAll(values, func(value string) []byte { return []byte(value) })}
		} else if len(values) == 1 {
			text, binary := textOrBinary([]byte(values[0]))
			wire[name] = text
			if text == nil {
				wire[name] = object{"base64": binary}
			}
		}
	}
	return json.Marshal(wire)
}

// UnmarshalJSON reads the headers as the HTTP API gives them.
func (h *Headers) UnmarshalJSON(data []byte) error {
	*h = nil
	if string(data) == "{}" {
		return nil
	}
	var wire map[string]headerValues
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	*h = make(Headers, len(wire))
	for name, values := range wire {
		(*h)[name] = values
	}
	return nil
}

type headerValues []string

func (v *headerValues) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*v = make(headerValues, 1)
		return json.Unmarshal(data, &(*v)[0])
	}
	var one struct{ Base64 []byte }
	if json.Unmarshal(data, &one) == nil {
		*v = headerValues{string(one.Base64)}
		return nil
	}
	var many struct{ Base64 [][]byte }
	err := json.Unmarshal(data, &many)
	*v = convertAll(many.Base64, func(value []byte) string { return string(value) })
	return err
}
