package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

type entry struct {
	Key       *string     `json:"key"`
	Value     *string     `json:"value"`
	Headers   [][2]string `json:"headers"`
	Time      *int64      `json:"time"`
	Partition *int32      `json:"partition"`
	Offset    int64       `json:"offset"`
}

func bytesOf(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func textOf(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := string(bytes)
	return &text
}

func entryOf(record *kgo.Record) entry {
	headers, at := [][2]string{}, record.Timestamp.UnixMilli()
	for _, header := range record.Headers {
		headers = append(headers, [2]string{header.Key, string(header.Value)})
	}
	return entry{textOf(record.Key), textOf(record.Value), headers, &at, &record.Partition, record.Offset}
}

func (e entry) record(topic string) *kgo.Record {
	record := &kgo.Record{Topic: topic, Key: bytesOf(e.Key), Value: bytesOf(e.Value)}
	for _, header := range e.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
	}
	if e.Time != nil {
		record.Timestamp = time.UnixMilli(*e.Time)
	}
	if e.Partition != nil {
		record.Partition = *e.Partition
	}
	return record
}

func (o order) producerOptions() []kgo.Opt {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	options := []kgo.Opt{kgo.ProducerBatchCompression(codecs[o.Compression]), kgo.ProducerBatchMaxBytes(8 << 20)}
	if acks, isWeak := map[int]kgo.Acks{0: kgo.NoAck(), 1: kgo.LeaderAck()}[o.Acks]; isWeak {
		options = append(options, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
	}
	if o.TransactionalID != "" {
		options = append(options, kgo.TransactionalID(o.TransactionalID))
	}
	if len(o.Records) > 0 && o.Records[0].Partition != nil {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return options
}

func (o order) produce(running context.Context) (any, error) {
	client, err := o.connect(o.producerOptions()...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	// Without this, a producer that cannot log in tries for ever.
	if err := client.Ping(running); err != nil {
		return nil, err
	}
	places := [][2]int64{}
	if o.TransactionalID != "" {
		return places, client.BeginTransaction()
	}
	var records []*kgo.Record
	for _, each := range o.Records {
		records = append(records, each.record(o.Topic))
	}
	err = client.ProduceSync(running, records...).FirstErr()
	for _, record := range records {
		places = append(places, [2]int64{int64(record.Partition), record.Offset})
	}
	return places, err
}

func (o order) stream(running context.Context) (any, error) {
	client, err := o.connect(kgo.DefaultProduceTopic(o.Topic))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	sent, failures := 0, make(chan error, 1)
	confirm := func(record *kgo.Record, err error) {
		if err == nil {
			o.tell("confirmed", []any{record.Partition, record.Offset, string(record.Value)})
		} else if len(failures) == 0 {
			failures <- err
		}
	}
	for round := 0; running.Err() == nil && len(failures) == 0; round++ {
		for range o.Count {
			client.Produce(context.Background(), kgo.KeyStringRecord("k"+strconv.Itoa(round%8), strconv.Itoa(sent)), confirm)
			sent++
		}
		time.Sleep(milliseconds(o.Time))
	}
	if err = client.Flush(context.Background()); len(failures) > 0 {
		err = <-failures
	}
	return sent, err
}

func (o order) read(running context.Context) (any, error) {
	start := map[string]map[int32]kgo.Offset{o.Topic: {o.Partition: kgo.NewOffset().At(o.Offset)}}
	client, err := o.connect(kgo.ConsumePartitions(start), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var entries []entry
	for len(entries) < o.Count {
		fetches := client.PollFetches(running)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachRecord(func(record *kgo.Record) { entries = append(entries, entryOf(record)) })
	}
	return entries[:o.Count], nil
}

func (o order) memberOptions() []kgo.Opt {
	report := func(kind string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			o.tell(kind, append([]int32{}, partitions[o.Topic]...))
		}
	}
	options := []kgo.Opt{
		kgo.ConsumerGroup(o.Group), kgo.ConsumeTopics(o.Topic), kgo.DisableAutoCommit(),
		kgo.SessionTimeout(milliseconds(o.SessionMs)), kgo.RebalanceTimeout(milliseconds(o.SessionMs)),
		kgo.HeartbeatInterval(200 * time.Millisecond), kgo.OnPartitionsAssigned(report("assigned")),
		kgo.OnPartitionsRevoked(report("revoked")), kgo.OnPartitionsLost(report("revoked")),
	}
	if !o.Cooperative {
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	}
	if o.Instance != "" {
		options = append(options, kgo.InstanceID(o.Instance))
	}
	return options
}

func (o order) member(running context.Context) (any, error) {
	client, err := o.connect(o.memberOptions()...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for running.Err() == nil {
		polling, done := context.WithTimeout(running, time.Second)
		fetches := client.PollFetches(polling)
		done()
		fetches.EachRecord(func(record *kgo.Record) { o.tell("record", entryOf(record)) })
		err := fetches.Err()
		if err == nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
			err = client.CommitUncommittedOffsets(context.Background())
		}
		if errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) {
			return nil, err
		} else if err != nil {
			o.tell("warning", err.Error())
		}
	}
	return nil, nil
}
