package fabriq_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"fabriq.example/sdk/go"
)

func keyed(key, body string) fabriq.Message { return fabriq.Message{Key: key, Body: []byte(body)} }

func TestALonePushLeavesAtOnceAndThoseBehindItGoAsOne(t *testing.T) {
	client, node := withFakeNode(t, waitMax)
	producer := client.Producer("q")
	must(producer.Send(ctx, keyed("k", "a")))
	first := node.next(t)
	must(producer.Send(ctx, keyed("k", "b")))
	failed(t, errorOf(producer.Send(ctx, keyed("\xff", "bad"))), fabriq.ErrInvalid)
	last := must(producer.Send(ctx, keyed("k", "c")))

	must(client.Producer("other").Send(ctx, keyed("k", "x")))
	other := node.next(t)
	other.confirm()
	equal(t, other.bodies(), []string{"x"})

	first.confirm()
	second := node.next(t)
	second.confirm()
	equal(t, second.bodies(), []string{"b", "c"})
	ok(t, producer.Flush(ctx))
	equal(t, must(last.Wait(ctx)), "c")
}

func TestARetryHasTheSameKeyAndMessages(t *testing.T) {
	client, node := withFakeNode(t, waitMax)
	producer := client.Producer("q")
	must(producer.Send(ctx, fabriq.Text("a")))
	first := node.next(t)
	try := first
	for _, answer := range []string{hangUp, busy, `{"results":[` + busy + `]}`} {
		try.answer <- answer
		try = node.next(t)
		equal(t, append(try.bodies(), try.key), []string{"a", first.key})
	}
	try.confirm()
	ok(t, producer.Flush(ctx))

	must(producer.Send(ctx, fabriq.Text("a")))
	next := node.next(t)
	next.confirm()
	equal(t, next.key == first.key, false)
}

func TestAFailedMessageTakesItsKeysFollowersWithIt(t *testing.T) {
	client, node := withFakeNode(t, waitMax)
	producer := client.Producer("q")
	must(producer.Send(ctx, keyed("k", "a")))
	first := node.next(t)
	follower := must(client.Producer("q").Send(ctx, keyed("k", "b")))
	bystander := must(client.Producer("q").Send(ctx, keyed("other", "c")))
	first.answer <- `{"results":[{"error":{"code":"full","message":"no room"}}]}`

	node.next(t).confirm()
	equal(t, must(bystander.Wait(ctx)), "c")
	failed(t, errorOf(follower.Wait(ctx)), fabriq.ErrFull)
	failed(t, errorOf(producer.Send(ctx, keyed("k", "d"))), fabriq.ErrFull)
	failed(t, producer.Flush(ctx), fabriq.ErrFull)
	must(producer.Send(ctx, keyed("k", "a")))
	node.next(t).confirm()
	ok(t, producer.Flush(ctx))
}

func TestASenderWaitsWhenTheBufferIsFull(t *testing.T) {
	client, node := withFakeNode(t, 2*brief)
	node.answerAll(t, hangUp)
	producer := client.Producer("q")
	short, cancel := context.WithTimeout(ctx, brief)
	defer cancel()
	var err error
	taken := -1
	for ; err == nil; taken++ {
		_, err = producer.Send(short, keyed("k", "a"))
	}
	if !errors.Is(err, context.DeadlineExceeded) || taken > 9000 {
		t.Fatalf("it took %d messages, and then: %v", taken, err)
	}
	unknown(t, producer.Flush(ctx))
}

func TestCloseSendsWhatIsPendingAndGivesBackWhatIsBuffered(t *testing.T) {
	client, queue := withQueue(t)
	sender := connect(t, must(nodeURL()))
	producer := sender.Producer(queue)
	for i := range 2500 {
		must(producer.Send(ctx, fabriq.Text(strconv.Itoa(i))))
	}
	ok(t, sender.Close())

	receiver := connect(t, must(nodeURL()))
	for delivery, err := range receiver.Consume(ctx, queue) {
		ok(t, err)
		delivery.AckAsync(ctx)
		ok(t, receiver.Close())
	}
	counts := must(client.GetQueue(ctx, queue))
	equal(t, []uint64{counts.Acked, counts.Ready, counts.Leased}, []uint64{1, 2499, 0})
}
