package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const (
	// batch is the most that SQS takes in one request.
	batch     = 10
	senders   = 64
	receivers = 128
)

type awsSide struct {
	client *sqs.Client
	queue  *string
	load   *load
}

func startAWS(ctx context.Context, queue string, load *load) (stop func(), err error) {
	endpoint := os.Getenv("SQS_ENDPOINT")
	if endpoint == "" {
		return nil, errors.New("SQS_ENDPOINT is not set")
	}
	key := aws.Credentials{
		AccessKeyID:     os.Getenv("AWS_ACCESS_KEY_ID"),
		SecretAccessKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
	}
	client := sqs.New(sqs.Options{
		BaseEndpoint: &endpoint,
		Region:       "us-east-1",
		Credentials:  aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return key, nil }),
		HTTPClient:   &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: senders + receivers}},

		DisableMessageChecksumValidation: true,
	})
	found, err := client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &queue})
	if err != nil {
		return nil, err
	}
	side := awsSide{client, found.QueueUrl, load}
	for range senders {
		go side.send(context.WithoutCancel(ctx))
	}
	for range receivers {
		go side.receive(ctx)
	}
	return func() {}, nil
}

func (s awsSide) send(ctx context.Context) {
	for bodies := s.load.next(batch); len(bodies) > 0; bodies = s.load.next(batch) {
		entries := make([]types.SendMessageBatchRequestEntry, len(bodies))
		for i, body := range bodies {
			entries[i].Id = aws.String(strconv.Itoa(i))
			entries[i].MessageBody = aws.String(string(body))
		}
		sent, err := s.client.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: s.queue, Entries: entries})
		check(err)
		checkEntries(sent.Failed)
	}
}

func (s awsSide) receive(ctx context.Context) {
	poll := sqs.ReceiveMessageInput{QueueUrl: s.queue, MaxNumberOfMessages: batch, WaitTimeSeconds: 20}
	for {
		received, err := s.client.ReceiveMessage(ctx, &poll)
		if ctx.Err() != nil {
			return
		}
		check(err)
		if len(received.Messages) > 0 {
			s.delete(ctx, received.Messages)
		}
	}
}

func (s awsSide) delete(ctx context.Context, messages []types.Message) {
	entries := make([]types.DeleteMessageBatchRequestEntry, len(messages))
	for i, message := range messages {
		s.load.received(*message.Body)
		entries[i].Id = aws.String(strconv.Itoa(i))
		entries[i].ReceiptHandle = message.ReceiptHandle
	}
	deleted, err := s.client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: s.queue, Entries: entries})
	check(err)
	checkEntries(deleted.Failed)
	s.load.confirmAcks(len(entries))
}

func checkEntries(failed []types.BatchResultErrorEntry) {
	if len(failed) > 0 {
		log.Fatalf("an entry of a batch failed: %s", aws.ToString(failed[0].Message))
	}
}
