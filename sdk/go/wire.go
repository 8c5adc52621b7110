package fabriq

import (
	"bytes"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/segmentio/encoding/json"
)

type object = map[string]any

// seconds is a duration in a request.
type seconds time.Duration

func (s seconds) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, time.Duration(s).Seconds(), 'f', 6, 64), nil
}

// number is a 64-bit value, which an answer may give as a string.
type number uint64

func (n *number) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(bytes.Trim(data, `"`), (*uint64)(n))
}

// textOrBinary gives bytes in the one form in which they travel: as text, unless they are not UTF-8 or JSON's
// escapes would make them much longer than base64 does.
func textOrBinary(data []byte) (text *string, binary []byte) {
	escapes := 0
	for _, c := range data {
		if c < ' ' && c != '\n' || c == '<' || c == '>' || c == '&' {
			escapes++
		}
	}
	if escapes > 8+len(data)/16 || !utf8.Valid(data) {
		return nil, data
	}
	asText := string(data)
	return &asText, nil
}

// eitherBytes undoes textOrBinary.
func eitherBytes(text string, binary []byte) []byte {
	if binary != nil {
		return binary
	}
	return []byte(text)
}

// encode is for the SDK's own types, all of whose values can be written.
func encode(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

func convertAll[From, To any](values []From, convert func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
