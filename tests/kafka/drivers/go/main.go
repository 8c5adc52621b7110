// Carries out orders with franz-go. The contract is in tests/kafka/clients.py.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// An order is a line of the input. Each action uses some of the members.
type order struct {
	ID                                             int
	Action, Servers, Mechanism, User, Password, CA string
	Topic, Compression, Group, Instance            string
	TransactionalID                                string `json:"transactional_id"`
	TimeoutMs                                      int64  `json:"timeout_ms"`
	SessionMs                                      int64  `json:"session_ms"`
	Records                                        []entry
	Acks, Count                                    int
	Partition, Partitions                          int32
	Copies                                         int16
	Offset, Time                                   int64
	Cooperative                                    bool
	Configs                                        map[string]*string
}

var output sync.Mutex

func (o order) tell(kind string, what any) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode([]any{o.ID, kind, what}); err != nil {
		panic(err)
	}
}

func milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }

func (o order) connect(own ...kgo.Opt) (*kgo.Client, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(o.Servers, ",")...),
		kgo.RequestTimeoutOverhead(milliseconds(o.TimeoutMs)),
		kgo.ProduceRequestTimeout(milliseconds(o.TimeoutMs)),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
	}
	switch key := (scram.Auth{User: o.User, Pass: o.Password}); o.Mechanism {
	case "PLAIN":
		options = append(options, kgo.SASL(plain.Auth{User: o.User, Pass: o.Password}.AsMechanism()))
	case "SCRAM-SHA-256":
		options = append(options, kgo.SASL(key.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		options = append(options, kgo.SASL(key.AsSha512Mechanism()))
	}
	if o.CA != "" {
		authority, err := os.ReadFile(o.CA)
		if err != nil {
			return nil, err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(authority)
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	return kgo.NewClient(append(options, own...)...)
}

func (o order) carryOut(running context.Context) {
	actions := map[string]func(context.Context) (any, error){
		"produce": o.produce, "stream": o.stream, "read": o.read, "member": o.member,
	}
	action, isKnown := actions[o.Action]
	if !isKnown {
		action = o.administer
	}
	result, err := action(running)
	if err == nil {
		o.tell("result", result)
		return
	}
	known := kerr.UnknownServerError
	errors.As(err, &known)
	o.tell("error", map[string]any{"code": known.Code, "text": err.Error()})
}

func main() {
	stops := map[int]context.CancelFunc{}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var next order
		if err := input.Decode(&next); err != nil {
			panic(err)
		}
		if next.Action == "stop" {
			stops[next.ID]()
			continue
		}
		running, stop := context.WithCancel(context.Background())
		stops[next.ID] = stop
		go next.carryOut(running)
	}
}
