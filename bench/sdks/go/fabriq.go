package main

import (
	"context"

	"fabriq.example/sdk/go"
)

func startFabriq(ctx context.Context, queue string, load *load) (stop func(), err error) {
	client, err := fabriq.Connect(ctx, "")
	if err != nil {
		return nil, err
	}
	go func() {
		producer := client.Producer(queue)
		for bodies := load.next(batch); len(bodies) > 0; bodies = load.next(batch) {
			for _, body := range bodies {
				_, err := producer.Send(ctx, fabriq.Message{Body: body})
				check(err)
			}
		}
		check(producer.Flush(context.WithoutCancel(ctx)))
	}()
	acks := make(chan fabriq.Settlement, underWayMax)
	go func() {
		for delivery, err := range client.Consume(ctx, queue) {
			check(err)
			load.received(delivery.Text())
			acks <- delivery.AckAsync(ctx)
		}
	}()
	go func() {
		for ack := range acks {
			check(ack.Wait(ctx))
			load.confirmAcks(1)
		}
	}()
	return func() { check(client.Close()) }, nil
}
