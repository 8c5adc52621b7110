package fabriq_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"fabriq.example/sdk/go"
)

func TestAnyBytesComeBackAsTheyWent(t *testing.T) {
	client, queue := withQueue(t)
	headers := fabriq.Headers{"text": {"é \"<"}, "binary": {"\xff\x00"}, "many": {"b", "\xfe", ""}, "empty": {""}}
	for _, body := range [][]byte{{}, {0xff, 0, 0xc3}, []byte("é\u2028\n"), bytes.Repeat([]byte{1}, 1<<20)} {
		message := fabriq.Message{Body: body, Key: "ké y", Headers: headers, Priority: 9, Tenant: "acme"}
		id := must(client.Push(ctx, queue, message))
		d := must(client.Pop(ctx, queue, waitMax))
		got := fabriq.Message{Body: d.Body, Key: d.Key, Headers: d.Headers, Priority: d.Priority, Tenant: d.Tenant}
		equal(t, got, message)
		equal(t, d.ID, id)
		equal(t, time.Since(d.StoredAt).Abs() < time.Minute, true)
		ok(t, d.Ack(ctx))
	}
}

func TestDelaysAndDeduplicationReachTheCluster(t *testing.T) {
	client, queue := withQueue(t)
	delayed := fabriq.Message{Delay: time.Hour, DedupID: "once"}
	equal(t, must(client.Push(ctx, queue, delayed)), must(client.Push(ctx, queue, delayed)))
	must(client.Push(ctx, queue, fabriq.Message{At: time.Now().Add(time.Hour)}))
	must(client.Push(ctx, queue, fabriq.Message{At: time.Now().Add(-time.Hour)}))
	ok(t, must(client.Pop(ctx, queue, waitMax)).NackWithDelay(ctx, "later", time.Hour))
	equal(t, must(client.GetQueue(ctx, queue)).Delayed, 3)
}

func TestADroppedDeliveryIsNoLongerRenewedAndAKeptOneIs(t *testing.T) {
	client, queue := withQueue(t)
	must(client.Push(ctx, queue, fabriq.Text("kept")))
	kept := must(client.Pop(ctx, queue, waitMax, fabriq.WithLease(2*time.Second)))
	must(client.Push(ctx, queue, fabriq.Text("dropped")))
	must(client.Pop(ctx, queue, waitMax, fabriq.WithLease(2*time.Second)))
	runtime.GC()
	equal(t, must(client.Pop(ctx, queue, waitMax)).Text(), "dropped")
	ok(t, kept.Ack(ctx))
}

func TestAWorkerNacksATaskThatFailsInAnyWay(t *testing.T) {
	client, queue := withQueue(t)
	dead := queue + "-dead"
	ok(t, client.CreateQueue(ctx, dead))
	ok(t, client.SetQueue(ctx, queue, fabriq.MaxAttempts(1), fabriq.DeadLetter(dead)))
	reasons := []string{"said no", "panicked", "exited", "timed out"}
	for _, reason := range reasons {
		must(client.Push(ctx, queue, fabriq.Text(reason)))
	}
	handler := func(_ context.Context, task *fabriq.Task) ([]fabriq.Output, error) {
		switch task.Text() {
		case "panicked":
			panic("oh")
		case "exited":
			runtime.Goexit()
		case "timed out":
			<-t.Context().Done()
		}
		return nil, errors.New("it said no")
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var report fabriq.WorkReport
	worked := inBackground(func() (err error) {
		report, err = client.Work(running, queue, handler, fabriq.WithTaskTimeout(brief))
		return err
	})
	for range reasons {
		letter := must(client.Pop(ctx, dead, waitMax))
		if !strings.Contains(letter.Origin.Error, letter.Text()) {
			t.Errorf("the task that %s died of %q", letter.Text(), letter.Origin.Error)
		}
	}
	stop()
	ok(t, receive(t, worked))
	equal(t, report, fabriq.WorkReport{Failed: len(reasons)})
}

func TestAWorkerAndAConsumerEndWithoutTheirQueue(t *testing.T) {
	client, _ := withQueue(t)
	failed(t, errorOf(client.Work(ctx, "missing", nil)), fabriq.ErrNotFound)
	var errs []error
	for _, err := range client.Consume(ctx, "missing") {
		errs = append(errs, err)
	}
	equal(t, len(errs), 1)
	failed(t, errs[0], fabriq.ErrNotFound)
}
