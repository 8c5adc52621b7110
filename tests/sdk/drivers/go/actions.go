package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"fabriq.example/sdk/go"
)

func push(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	headers := fabriq.Headers{}
	for name, value := range s.Headers {
		headers[name] = []string{value}
	}
	producer := client.Producer(s.Queue)
	started := time.Now()
	for i := range s.Count {
		if s.Pace > 0 {
			time.Sleep(seconds(float64(i)/s.Pace).duration() - time.Since(started))
		}
		message := fabriq.Message{Body: []byte(strconv.Itoa(i)), Headers: headers}
		if s.Keys > 0 {
			message.Key = fmt.Sprintf("k%d", i%s.Keys)
		}
		if _, err := producer.Send(ctx, message); err != nil {
			return nil, cmp.Or(producer.Flush(ctx), err)
		}
	}
	return line{"confirmed": s.Count}, producer.Flush(ctx)
}

func describe(delivery *fabriq.Delivery) line {
	described := line{"body": delivery.Text(), "key": nil, "attempt": delivery.Attempt}
	if delivery.Key != "" {
		described["key"] = delivery.Key
	}
	return described
}

func pop(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	delivery, err := client.Pop(ctx, s.Queue, s.Wait.duration(), s.lease())
	if errors.Is(err, fabriq.ErrEmpty) {
		return line{"empty": true}, nil
	}
	if err != nil {
		return nil, err
	}
	headers := map[string]string{}
	for name := range delivery.Headers {
		headers[name] = delivery.Headers.Get(name)
	}
	described := describe(delivery)
	described["id"] = delivery.ID
	described["headers"] = headers
	say(described)
	switch s.Then {
	case "nack":
		err = delivery.Nack(ctx, "no")
	case "release":
		err = delivery.Release(ctx)
	case "hold":
		bufio.NewScanner(os.Stdin).Scan()
		fallthrough
	default:
		err = delivery.Ack(ctx)
	}
	return line{"settled": true}, err
}

func drain(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	var acks []fabriq.Settlement
	for delivery, err := range client.Consume(ctx, s.Queue, s.lease()) {
		if err != nil {
			return nil, err
		}
		say(describe(delivery))
		if acks = append(acks, delivery.AckAsync(ctx)); len(acks) >= s.Count {
			break
		}
	}
	for _, ack := range acks {
		if err := ack.Wait(ctx); err != nil {
			return nil, err
		}
	}
	return line{"acked": len(acks)}, nil
}

func work(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	options := []fabriq.ReceiveOption{s.lease(), fabriq.WithConcurrency(max(s.Concurrency, 1))}
	if s.Grace != nil {
		options = append(options, fabriq.WithGrace(s.Grace.duration()))
	}
	report, err := client.Work(ctx, s.Queue, s.handle, options...)
	return line{
		"succeeded": report.Succeeded, "failed": report.Failed,
		"released": report.Released, "unconfirmed": report.Unconfirmed,
	}, err
}

func (s step) handle(ctx context.Context, task *fabriq.Task) ([]fabriq.Output, error) {
	say(line{"started": task.Text(), "attempt": task.Attempt})
	if s.Hold {
		bufio.NewScanner(os.Stdin).Scan()
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(s.Sleep.duration()):
	}
	for started := time.Now(); time.Since(started) < s.Block.duration(); {
	}
	if s.Fail {
		return nil, errors.New("no")
	}
	if s.To == "" {
		return nil, nil
	}
	output := fabriq.Message{Body: []byte(task.Text() + s.Suffix), Key: task.Key}
	return []fabriq.Output{{To: s.To, Message: output}}, nil
}

func parts(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	delivery, err := client.Pop(ctx, s.Queue, 20*time.Second, s.lease())
	if err != nil {
		return nil, err
	}
	for part := delivery.Progress + 1; part <= s.Parts; part++ {
		output := fabriq.Output{To: s.To, Message: fabriq.Text(strconv.FormatUint(part, 10))}
		if err := delivery.PushPart(ctx, part, output); err != nil {
			return nil, err
		}
		say(line{"part": part})
		if part == s.StopAfter {
			return nil, delivery.Release(ctx)
		}
	}
	return nil, delivery.Ack(ctx)
}

func table(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	table, err := client.CreateTable(ctx, s.Name, "scenario")
	if err != nil {
		return nil, err
	}
	var outcomes []fabriq.Outcome
	write := func(write fabriq.Write) error {
		result, err := table.Write(ctx, write)
		outcomes = append(outcomes, result.Outcome)
		return err
	}
	if err := write(fabriq.Put("a", []byte("1")).Index(1<<63 + 1)); err != nil {
		return nil, err
	}
	if err := write(fabriq.Put("a", []byte("2")).IfVersion(0)); err != nil {
		return nil, err
	}
	row, err := table.Get(ctx, "a")
	if err != nil {
		return nil, err
	}
	indexes := []string{}
	for row, err := range table.Scan(ctx) {
		if err != nil {
			return nil, err
		}
		indexes = append(indexes, strconv.FormatUint(row.Index, 10))
	}
	if err := write(fabriq.Delete("a")); err != nil {
		return nil, err
	}
	_, err = table.Get(ctx, "a")
	gone := errors.Is(err, fabriq.ErrNoRow)
	if err != nil && !gone {
		return nil, err
	}
	return line{"outcomes": outcomes, "value": string(row.Value), "indexes": indexes, "gone": gone}, nil
}
