// Command driver plays one step of a shared scenario with the Go SDK. It takes the step as JSON, and prints what
// happens as one JSON object a line.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"fabriq.example/sdk/go"
)

type line = map[string]any

type seconds float64

func (s seconds) duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

type step struct {
	Do, Queue, Then, To, Suffix, Name  string
	From, Group, Key                   string
	Partitions                         []int
	Offsets                            [][2]uint64
	Absence                            seconds
	Count, Keys, Concurrency, Max      int
	Parts                              uint64
	StopAfter                          uint64 `json:"stop_after"`
	Pace                               float64
	Headers                            map[string]string
	Timeout, Lease, Wait, Sleep, Block seconds
	Grace                              *seconds
	Hold, Fail                         bool
}

func (s step) lease() fabriq.ReceiveOption { return fabriq.WithLease(s.Lease.duration()) }

var actions = map[string]func(context.Context, *fabriq.Client, step) (last line, err error){
	"push": push, "pop": pop, "drain": drain, "work": work, "parts": parts, "table": table,
	"topic": topic, "read": read, "group": group,
}

func say(what line) {
	text, _ := json.Marshal(what)
	fmt.Println(string(text))
}

func main() {
	err := run()
	if err == nil {
		return
	}
	failure := &fabriq.Error{Kind: fabriq.ErrInvalid}
	errors.As(err, &failure)
	say(line{"error": failure.Kind, "outcome_unknown": failure.OutcomeUnknown, "text": err.Error()})
	os.Exit(1)
}

func run() error {
	var s step
	if len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &s) != nil || actions[s.Do] == nil {
		return errors.New("the one argument is a step in JSON")
	}
	var options []fabriq.Option
	if s.Timeout > 0 {
		options = append(options, fabriq.WithTimeout(s.Timeout.duration()))
	}
	ctx := context.Background()
	client, err := fabriq.Connect(ctx, "", options...)
	if err != nil {
		return err
	}
	last, err := actions[s.Do](ctx, client, s)
	if err = errors.Join(err, client.Close()); err == nil && last != nil {
		say(last)
	}
	return err
}
