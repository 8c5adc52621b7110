package fabriq_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"fabriq.example/sdk/go"
)

const brief = 500 * time.Millisecond

func TestAPushThatReachedNoNodeHasFailed(t *testing.T) {
	client, node := withFakeNode(t, brief)
	node.Config.SetKeepAlivesEnabled(false)
	node.Close()
	// The first request may still meet the connection that was open.
	client.GetQueue(ctx, "q")
	failed(t, errorOf(client.Push(ctx, "q", fabriq.Text("a"))), fabriq.ErrUnavailable)
}

func TestWithNoReplyAPushIsUnknownAndAReadHasFailed(t *testing.T) {
	client, node := withFakeNode(t, brief)
	node.answerAll(t, hangUp)
	unknown(t, errorOf(client.Push(ctx, "q", fabriq.Text("a"))))
	failed(t, errorOf(client.GetQueue(ctx, "q")), fabriq.ErrUnavailable)
}

func TestAPurgeThatMayHaveArrivedIsNotRepeated(t *testing.T) {
	client, node := withFakeNode(t, time.Minute)
	purged := inBackground(func() error { return client.PurgeQueue(ctx, "q") })
	node.next(t).answer <- busy
	node.next(t).answer <- hangUp
	unknown(t, receive(t, purged))
}

func TestAPushWhoseContextEndsOnTheWayIsUnknown(t *testing.T) {
	client, node := withFakeNode(t, waitMax)
	short, cancel := context.WithCancel(ctx)
	pushed := inBackground(func() error { return errorOf(client.Push(short, "q", fabriq.Text("a"))) })
	defer node.next(t).confirm()
	cancel()
	err := receive(t, pushed)
	unknown(t, err)
	equal(t, errors.Is(err, context.Canceled), true)
	failed(t, errorOf(client.Push(short, "q", fabriq.Text("b"))), fabriq.ErrUnavailable)
}

func TestAPopThatIsGivenUpIsCancelled(t *testing.T) {
	client, node := withFakeNode(t, waitMax)
	short, cancel := context.WithCancel(ctx)
	popped := inBackground(func() error { return errorOf(client.Pop(short, "q", time.Minute)) })
	pop := node.next(t)
	cancel()
	failed(t, receive(t, popped), fabriq.ErrUnavailable)
	cancelled := node.next(t)
	cancelled.answer <- ""
	equal(t, []string{cancelled.path, cancelled.Pop}, []string{"/v1/queues/q/cancel", pop.key})
}

func TestRefusalsHaveTheirKinds(t *testing.T) {
	client, queue := withQueue(t)
	push := func(target string, message fabriq.Message) error { return errorOf(client.Push(ctx, target, message)) }
	failed(t, push("missing", fabriq.Text("a")), fabriq.ErrNotFound)
	failed(t, push(queue, fabriq.Message{Body: make([]byte, 1<<20+1)}), fabriq.ErrTooLarge)
	failed(t, push(queue, fabriq.Message{Key: "\xff"}), fabriq.ErrInvalid)
	failed(t, push(queue, fabriq.Message{Delay: -time.Second}), fabriq.ErrInvalid)
	for _, name := range []string{"", "..", queue + "/purge", queue + "?x"} {
		failed(t, push(name, fabriq.Text("a")), fabriq.ErrInvalid)
		failed(t, client.DeleteQueue(ctx, name), fabriq.ErrInvalid)
	}
	equal(t, errorOf(client.Pop(ctx, queue, 0)), fabriq.ErrEmpty)

	ok(t, client.SetQueue(ctx, queue, fabriq.MaxMessages(1)))
	ok(t, push(queue, fabriq.Text("a")))
	failed(t, push(queue, fabriq.Text("b")), fabriq.ErrFull)

	delivery := must(client.Pop(ctx, queue, waitMax))
	ok(t, client.Request(ctx, "POST", "queues/"+queue+"/messages/"+delivery.ID+"/release", nil, nil))
	failed(t, delivery.Ack(ctx), fabriq.ErrLeaseLost)
	failed(t, delivery.Release(ctx), fabriq.ErrInvalid)

	ok(t, client.Close())
	equal(t, errors.Is(push(queue, fabriq.Text("c")), fabriq.ErrClosed), true)
}

func TestARefusedOutputSpendsNoAttemptAndAnInvalidOneDoes(t *testing.T) {
	client, queue := withQueue(t)
	must(client.Push(ctx, queue, fabriq.Text("a")))
	err := must(client.Pop(ctx, queue, waitMax)).AckAndPush(ctx, fabriq.Output{To: "missing"})
	failed(t, err, fabriq.ErrNotFound)
	equal(t, err.(*fabriq.Error).Target, "missing")

	delivery := must(client.Pop(ctx, queue, waitMax))
	equal(t, delivery.Attempt, 1)
	failed(t, delivery.AckAndPush(ctx, fabriq.Output{To: "a/b"}), fabriq.ErrInvalid)
	equal(t, must(client.Pop(ctx, queue, waitMax)).Attempt, 2)
}
