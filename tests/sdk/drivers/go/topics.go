package main

import (
	"bufio"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"fabriq.example/sdk/go"
)

// position takes a name, or milliseconds since 1970.
func position(text string) fabriq.Position {
	if milliseconds, err := strconv.ParseInt(text, 10, 64); err == nil {
		return fabriq.At(time.UnixMilli(milliseconds))
	}
	return fabriq.Position(text)
}

func topic(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	if err := errors.Join(
		client.CreateTopic(ctx, s.Name, fabriq.Retention(time.Hour), fabriq.Partitions(2)),
		client.SetTopic(ctx, s.Name, fabriq.MaxBytes(1<<30), fabriq.Partitions(3)),
		errorOf(client.Push(ctx, s.Name, fabriq.Text("early"))),
		client.SubscribeFrom(ctx, s.Name, s.Queue, nil, position(s.From)),
	); err != nil {
		return nil, err
	}
	shown, err := client.GetTopic(ctx, s.Name)
	var records uint64
	for _, partition := range shown.Contents {
		records += partition.End - partition.Start
	}
	return line{"partitions": shown.Partitions, "max_bytes": shown.MaxBytes, "records": records}, err
}

func errorOf[T any](_ T, err error) error { return err }

func (s step) readOptions() []fabriq.ReadOption {
	offsets := fabriq.Offsets{}
	for _, place := range s.Offsets {
		offsets[int(place[0])] = place[1]
	}
	options := []fabriq.ReadOption{
		fabriq.To(position(s.To)), fabriq.WithOffsets(offsets), fabriq.WithPartitions(s.Partitions...),
		fabriq.WithKey(s.Key), fabriq.WithAbsence(s.Absence.duration()), fabriq.WithMax(s.Max),
	}
	if s.From != "" {
		options = append(options, fabriq.From(position(s.From)))
	}
	if s.Group != "" {
		options = append(options, fabriq.WithGroup(s.Group))
	}
	return options
}

func read(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	reader, err := client.Read(ctx, s.Name, s.readOptions()...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	say(line{"opened": true})
	if s.Then == "hold" {
		bufio.NewScanner(os.Stdin).Scan()
	}
	for records, err := range reader.All(ctx) {
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			say(line{"id": record.ID(), "key": record.Key, "body": record.Text()})
		}
		if s.Group != "" {
			if err := reader.Commit(ctx); err != nil {
				return nil, err
			}
			say(line{"committed": len(records)})
		}
	}
	reached, positions := reader.Positions(), [][2]uint64{}
	for _, partition := range slices.Sorted(maps.Keys(reached)) {
		positions = append(positions, [2]uint64{uint64(partition), reached[partition]})
	}
	return line{"positions": positions}, reader.Close()
}

func group(ctx context.Context, client *fabriq.Client, s step) (line, error) {
	groups, err := client.ListGroups(ctx)
	if err != nil {
		return nil, err
	}
	lags := []uint64{}
	for _, listed := range groups {
		if listed.Name == s.Group {
			lags = append(lags, listed.Lag)
		}
	}
	if err := client.ResetGroup(ctx, s.Group, s.Name, position(s.To)); err != nil {
		return nil, err
	}
	shown, err := client.GetGroup(ctx, s.Group)
	if err != nil {
		return nil, err
	}
	return line{"lags": append(lags, shown.Lag)}, client.DeleteGroup(ctx, s.Group)
}
