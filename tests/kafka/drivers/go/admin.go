package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

func (o order) administer(running context.Context) (any, error) {
	client, err := o.connect()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if o.Group != "" {
		return o.onGroup(running, kadm.NewClient(client))
	}
	return o.onTopic(running, kadm.NewClient(client))
}

func explained(err error, message string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w %s", err, message)
}

func (o order) onTopic(running context.Context, admin *kadm.Client) (any, error) {
	switch o.Action {
	case "list_topics":
		topics, err := admin.ListTopics(running)
		return topics.Names(), err
	case "list_groups":
		groups, err := admin.ListGroups(running)
		return groups.Groups(), err
	case "create_topic":
		created, err := admin.CreateTopic(running, o.Partitions, o.Copies, o.Configs, o.Topic)
		return nil, explained(err, created.ErrMessage)
	case "describe_topic":
		topics, err := admin.ListTopics(running, o.Topic)
		var copies []int
		for _, partition := range topics[o.Topic].Partitions.Sorted() {
			copies = append(copies, len(partition.Replicas))
		}
		return copies, cmp.Or(err, topics.Error())
	case "describe_configs":
		described, err := admin.DescribeTopicConfigs(running, o.Topic)
		topic, missing := described.On(o.Topic, nil)
		configs := map[string]*string{}
		for _, config := range topic.Configs {
			configs[config.Key] = config.Value
		}
		return configs, cmp.Or(err, missing, topic.Err)
	case "alter_configs":
		var changes []kadm.AlterConfig
		for name, value := range o.Configs {
			changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: value})
		}
		altered, err := admin.AlterTopicConfigs(running, changes, o.Topic)
		topic, missing := altered.On(o.Topic, nil)
		return nil, cmp.Or(err, missing, explained(topic.Err, topic.ErrMessage))
	case "add_partitions":
		updated, err := admin.UpdatePartitions(running, int(o.Partitions), o.Topic)
		return nil, cmp.Or(err, updated.Error())
	case "delete_records":
		var before kadm.Offsets
		before.AddOffset(o.Topic, o.Partition, o.Offset, -1)
		deleted, err := admin.DeleteRecords(running, before)
		return nil, cmp.Or(err, deleted.Error())
	case "delete_topic":
		_, err := admin.DeleteTopic(running, o.Topic)
		return nil, err
	case "offset_at":
		listed, err := o.listOffsets(running, admin)
		return listed[o.Topic][o.Partition].Offset, cmp.Or(err, listed.Error())
	}
	return nil, fmt.Errorf("there is no action %s", o.Action)
}

func (o order) listOffsets(running context.Context, admin *kadm.Client) (kadm.ListedOffsets, error) {
	switch o.Time {
	case -2:
		return admin.ListStartOffsets(running, o.Topic)
	case -1:
		return admin.ListEndOffsets(running, o.Topic)
	}
	return admin.ListOffsetsAfterMilli(running, o.Time, o.Topic)
}

func (o order) onGroup(running context.Context, admin *kadm.Client) (any, error) {
	switch o.Action {
	case "describe_group":
		groups, err := admin.DescribeGroups(running, o.Group)
		members := [][]int32{}
		for _, member := range groups[o.Group].Members {
			held := []int32{}
			if assignment, isConsumer := member.Assigned.AsConsumer(); isConsumer {
				for _, topic := range assignment.Topics {
					held = append(held, topic.Partitions...)
				}
			}
			members = append(members, held)
		}
		return map[string]any{"state": groups[o.Group].State, "members": members}, cmp.Or(err, groups.Error())
	case "group_offsets":
		fetched, err := admin.FetchOffsets(running, o.Group)
		offsets := [][2]int64{}
		fetched.Each(func(each kadm.OffsetResponse) { offsets = append(offsets, [2]int64{int64(each.Partition), each.At}) })
		return offsets, cmp.Or(err, fetched.Error())
	case "delete_group":
		_, err := admin.DeleteGroup(running, o.Group)
		return nil, err
	}
	return nil, fmt.Errorf("there is no action %s", o.Action)
}
