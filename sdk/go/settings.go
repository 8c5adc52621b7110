package fabriq

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Setting is one of a queue's settings, for [Client.CreateQueue] and [Client.SetQueue]. A topic takes
// [Retention], [MaxBytes] and [Partitions].
type Setting struct {
	name  string
	value any
}

// optional makes a setting whose zero means none.
func optional[T comparable](name string, value T) Setting {
	var none T
	if value == none {
		return Setting{name, nil}
	}
	return Setting{name, value}
}

// Lease sets how long a dead consumer keeps a message.
func Lease(lease time.Duration) Setting { return Setting{"lease", seconds(lease)} }

// MaxAttempts sets how often a message is tried before it is dead-lettered. 0 is no limit.
func MaxAttempts(count int) Setting { return optional("max_attempts", count) }

// DeadLetter names the queue that takes messages whose attempts are spent. "" is none.
func DeadLetter(queue string) Setting { return optional("dead_letter", queue) }

// MaxMessages refuses pushes beyond this many unfinished messages. 0 is no limit.
func MaxMessages(count uint64) Setting { return optional("max_messages", count) }

// MaxBytes refuses pushes beyond this size, or drops a topic's oldest records. 0 is no limit.
func MaxBytes(size uint64) Setting { return optional("max_bytes", size) }

// Delay holds back each message that has no delay of its own.
func Delay(delay time.Duration) Setting { return Setting{"delay", seconds(delay)} }

// DedupWindow sets how long a deduplication id is remembered.
func DedupWindow(window time.Duration) Setting { return Setting{"dedup_window", seconds(window)} }

// Retention makes ready messages expire, or a topic's records. With 0 they never do.
func Retention(retention time.Duration) Setting { return optional("retention", seconds(retention)) }

// DeadLetterExpired dead-letters the messages that expire.
func DeadLetterExpired(on bool) Setting { return Setting{"dead_letter_expired", on} }

// Backoff sets the first wait before a retry.
func Backoff(wait time.Duration) Setting { return Setting{"backoff", seconds(wait)} }

// MaxBackoff sets the longest wait before a retry.
func MaxBackoff(wait time.Duration) Setting { return Setting{"max_backoff", seconds(wait)} }

// RetryAtOnce lets the first retry go without a wait.
func RetryAtOnce(on bool) Setting { return Setting{"retry_at_once", on} }

// Rate limits the deliveries to all consumers together, as in "10/s", "600/m" or "1/10s". "" is no limit.
func Rate(rate string) Setting { return optional("rate", rate) }

// MaxLeased limits the messages that all consumers hold together. 0 is no limit.
func MaxLeased(count int) Setting { return optional("max_leased", count) }

// Webhook has the nodes post each message to this URL, whose host an operator must have allowed. "" is none.
func Webhook(url string) Setting { return optional("webhook", url) }

// Paused makes pops find nothing.
func Paused(on bool) Setting { return Setting{"paused", on} }

// Partitions sets how many partitions a topic has: 8 by default. It can only rise.
func Partitions(count int) Setting { return Setting{"partitions", count} }

func settingsObject(settings []Setting) object {
	all := object{}
	for _, setting := range settings {
		all[setting.name] = setting.value
	}
	return all
}

// Settings are what a queue is set to. Each has the meaning that it has in the function of its name.
type Settings struct {
	Lease             time.Duration `json:"-"`
	MaxAttempts       int           `json:"max_attempts"`
	DeadLetter        string        `json:"dead_letter"`
	MaxMessages       uint64        `json:"max_messages"`
	MaxBytes          uint64        `json:"max_bytes"`
	Delay             time.Duration `json:"-"`
	DedupWindow       time.Duration `json:"-"`
	Retention         time.Duration `json:"-"`
	DeadLetterExpired bool          `json:"dead_letter_expired"`
	Backoff           time.Duration `json:"-"`
	MaxBackoff        time.Duration `json:"-"`
	RetryAtOnce       bool          `json:"retry_at_once"`
	Rate              string        `json:"rate"`
	MaxLeased         int           `json:"max_leased"`
	Webhook           string        `json:"webhook"`
	Paused            bool          `json:"paused"`
}

type wireSettings struct {
	Settings
	Lease       textSpan `json:"lease"`
	Delay       textSpan `json:"delay"`
	DedupWindow textSpan `json:"dedup_window"`
	Retention   textSpan `json:"retention"`
	Backoff     textSpan `json:"backoff"`
	MaxBackoff  textSpan `json:"max_backoff"`
}

func (w wireSettings) toSettings() Settings {
	s := w.Settings
	s.Lease = time.Duration(w.Lease)
	s.Delay = time.Duration(w.Delay)
	s.DedupWindow = time.Duration(w.DedupWindow)
	s.Retention = time.Duration(w.Retention)
	s.Backoff = time.Duration(w.Backoff)
	s.MaxBackoff = time.Duration(w.MaxBackoff)
	return s
}

// A textSpan is a duration in an answer, such as "1day 2h 30m". "forever" is 0.
type textSpan time.Duration

var calendarUnits = map[string]time.Duration{"day": day, "month": 2_630_016 * time.Second, "year": 1461 * day / 4}

func (s *textSpan) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	if *s = 0; text == "forever" {
		return nil
	}
	for part := range strings.FieldsSeq(text) {
		length, err := time.ParseDuration(part)
		if err != nil {
			unit := strings.TrimLeft(part, "0123456789")
			count, _ := strconv.Atoi(strings.TrimSuffix(part, unit))
			if length = time.Duration(count) * calendarUnits[strings.TrimSuffix(unit, "s")]; length == 0 {
				return fmt.Errorf("%q is not a duration", text)
			}
		}
		*s += textSpan(length)
	}
	return nil
}
