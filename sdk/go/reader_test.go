package fabriq_test

import (
	"fmt"
	"io"
	"testing"
	"time"

	"fabriq.example/sdk/go"
)

func withTopic(t *testing.T, bodies ...string) (*fabriq.Client, string) {
	client, queue := withQueue(t)
	topic := queue + "-topic"
	ok(t, client.CreateTopic(ctx, topic, fabriq.Retention(time.Hour), fabriq.MaxBytes(1<<30), fabriq.Partitions(1)))
	for _, body := range bodies {
		must(client.Push(ctx, topic, fabriq.Text(body)))
	}
	return client, topic
}

func readAll(reader *fabriq.Reader) (texts []string) {
	for records, err := range reader.All(ctx) {
		for _, record := range must(records, err) {
			texts = append(texts, record.Text())
		}
	}
	return texts
}

func TestARecordHasWhatWasPushedAndLimitsAreLifted(t *testing.T) {
	client, topic := withTopic(t)
	message := fabriq.Message{Body: []byte{255}, Key: "é", Headers: fabriq.Headers{"a": {"b"}}}
	id := must(client.Push(ctx, topic, message))
	reader := must(client.Read(ctx, topic, fabriq.To(fabriq.Latest)))
	record := must(reader.Poll(ctx, waitMax))[0]
	equal(t, fabriq.Message{Body: record.Body, Key: record.Key, Headers: record.Headers}, message)
	equal(t, record.ID(), id)
	equal(t, time.Since(record.Time).Abs() < time.Minute, true)
	equal(t, errorOf(reader.Poll(ctx, 0)), io.EOF)

	equal(t, must(client.GetTopic(ctx, topic)).Retention, time.Hour)
	ok(t, client.SetTopic(ctx, topic, fabriq.Retention(0), fabriq.MaxBytes(0)))
	shown := must(client.GetTopic(ctx, topic))
	equal(t, []any{shown.Retention, shown.MaxBytes, shown.Partitions}, []any{time.Duration(0), uint64(0), 1})
}

func TestAReadersMistakesAreInvalid(t *testing.T) {
	client, topic := withTopic(t)
	for _, option := range []fabriq.ReadOption{
		fabriq.From("soon"), fabriq.WithMax(-1), fabriq.WithOffsets(fabriq.Offsets{0: 0}), fabriq.WithKey("k"),
		fabriq.WithGroup(""),
	} {
		failed(t, errorOf(client.Read(ctx, topic, fabriq.WithGroup(topic), option)), fabriq.ErrInvalid)
	}
	failed(t, must(client.Read(ctx, topic)).Commit(ctx), fabriq.ErrInvalid)
}

func TestAPartOfAReadIsCommitted(t *testing.T) {
	client, topic := withTopic(t, "a", "b", "c")
	reader := must(client.Read(ctx, topic, fabriq.WithGroup(topic)))
	ok(t, reader.CommitThrough(ctx, must(reader.Poll(ctx, waitMax))[0]))
	ok(t, reader.Close())
	failed(t, errorOf(reader.Poll(ctx, 0)), fabriq.ErrInvalid)
	reader = must(client.Read(ctx, topic, fabriq.WithGroup(topic), fabriq.To(fabriq.Latest)))
	equal(t, readAll(reader), []string{"b", "c"})
}

func TestClosingTheClientEndsAReadAndLeavesTheGroup(t *testing.T) {
	client, topic := withTopic(t)
	ok(t, client.ResetGroup(ctx, topic, topic, fabriq.Latest))
	other := connect(t, must(nodeURL()))
	reader := must(other.Read(ctx, topic, fabriq.WithGroup(topic)))
	read := make(chan []string, 1)
	go func() { read <- readAll(reader) }()
	equal(t, must(client.GetGroup(ctx, topic)).Readers, 1)
	ok(t, other.Close())
	equal(t, receive(t, read), nil)
	equal(t, must(client.GetGroup(ctx, topic)).Readers, 0)
}

func TestAReaderWithAnEndWaitsForThePartitionsThatItIsOwed(t *testing.T) {
	client, node := withFakeNode(t, waitMax)
	at := func(offset int) string { return fmt.Sprintf(`"positions":[{"partition":0,"offset":%d}]`, offset) }
	go func() {
		for _, answer := range []string{
			`{` + at(2) + `}`, `{}`, hangUp, `{` + at(1) + `}`,
			`{"records":[{"offset":1,"body":"1"},{"offset":2,"body":"2"}],` + at(3) + `}`,
			`{"is_at_end":true,` + at(2) + `}`, `{}`,
		} {
			(<-node.calls).answer <- answer
		}
	}()
	reader := must(client.Read(ctx, "t", fabriq.WithGroup("g"), fabriq.To(fabriq.Latest)))
	equal(t, readAll(reader), []string{"1"})
	equal(t, reader.Positions(), fabriq.Offsets{0: 2})
	ok(t, reader.Close())
}
