package fabriq_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabriq.example/sdk/go"
)

func TestAQueueIsSetListedRedrivenPurgedAndDeleted(t *testing.T) {
	client, dead := withQueue(t)
	queue := dead + "-live"
	const long = 400*24*time.Hour + 1500*time.Millisecond
	ok(t, client.CreateQueue(ctx, queue, fabriq.Lease(90*time.Second), fabriq.MaxAttempts(1), fabriq.DeadLetter(dead),
		fabriq.MaxMessages(7), fabriq.MaxBytes(1<<20), fabriq.Delay(time.Millisecond), fabriq.DedupWindow(time.Hour),
		fabriq.Retention(long), fabriq.DeadLetterExpired(true), fabriq.Backoff(time.Second),
		fabriq.MaxBackoff(time.Minute), fabriq.RetryAtOnce(true), fabriq.Rate("100/s"), fabriq.MaxLeased(5),
		fabriq.Paused(true)))
	want := fabriq.Settings{
		Lease: 90 * time.Second, MaxAttempts: 1, DeadLetter: dead, MaxMessages: 7, MaxBytes: 1 << 20,
		Delay: time.Millisecond, DedupWindow: time.Hour, Retention: long, DeadLetterExpired: true,
		Backoff: time.Second, MaxBackoff: time.Minute, RetryAtOnce: true, Rate: "100/s", MaxLeased: 5, Paused: true,
	}
	equal(t, must(client.GetQueue(ctx, queue)).Settings, want)
	failed(t, client.CreateQueue(ctx, queue, fabriq.MaxMessages(8)), fabriq.ErrConflict)
	ok(t, client.SetQueue(ctx, queue, fabriq.Paused(false), fabriq.Rate(""), fabriq.Retention(0)))
	want.Paused, want.Rate, want.Retention = false, "", 0
	equal(t, must(client.GetQueue(ctx, queue)).Settings, want)

	var names []string
	for listed, err := range client.ListQueues(ctx, dead) {
		names = append(names, must(listed, err).Name)
	}
	equal(t, names, []string{dead, queue})

	must(client.Push(ctx, queue, fabriq.Text("a")))
	ok(t, must(client.Pop(ctx, queue, waitMax)).Nack(ctx, "no"))
	letter := must(client.Pop(ctx, dead, waitMax))
	equal(t, *letter.Origin, fabriq.Origin{Queue: queue, Attempts: 1, Error: "no"})
	ok(t, letter.Release(ctx))
	moved, skipped, err := client.Redrive(ctx, dead)
	equal(t, []any{moved, skipped, err}, []any{1, 0, nil})

	ok(t, client.PurgeQueue(ctx, queue))
	equal(t, must(client.GetQueue(ctx, queue)).Bytes, 0)
	ok(t, client.DeleteQueue(ctx, queue))
	failed(t, errorOf(client.GetQueue(ctx, queue)), fabriq.ErrNotFound)
}

func TestAWebhookIsSetAndItsSecretSignsTheCalls(t *testing.T) {
	client, queue := withQueue(t)
	ok(t, client.SetQueue(ctx, queue, fabriq.Webhook(receiver.URL+"/orders")))
	equal(t, must(client.GetQueue(ctx, queue)).Settings.Webhook, receiver.URL+"/orders")
	secret := must(client.WebhookSecret(ctx, queue))

	must(client.Push(ctx, queue, fabriq.Text("paid")))
	headers := receive(t, webhookCalls)
	mac := hmac.New(sha256.New, must(base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))))
	fmt.Fprintf(mac, "%s.%s.paid", headers.Get("Webhook-Id"), headers.Get("Webhook-Timestamp"))
	equal(t, headers.Get("Webhook-Signature"), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))

	ok(t, client.SetQueue(ctx, queue, fabriq.Webhook("")))
	equal(t, must(client.GetQueue(ctx, queue)).Settings.Webhook, "")
	failed(t, errorOf(client.WebhookSecret(ctx, queue)), fabriq.ErrNotFound)
}

func TestATopicPassesOnWhatItsFilterMatches(t *testing.T) {
	client, queue := withQueue(t)
	topic := queue + "-topic"
	filter := fabriq.Headers{"region": {"eu"}}
	ok(t, client.CreateTopic(ctx, topic))
	ok(t, client.Subscribe(ctx, topic, queue, nil))
	ok(t, client.Subscribe(ctx, topic, queue, filter))
	topics := must(client.ListTopics(ctx))
	listed := topics[slices.IndexFunc(topics, func(listed fabriq.Topic) bool { return listed.Name == topic })]
	equal(t, listed.Subscriptions, []fabriq.Subscription{{Queue: queue, Filter: filter}})

	must(client.Push(ctx, topic, fabriq.Text("elsewhere")))
	must(client.Push(ctx, topic, fabriq.Message{Headers: filter}))
	equal(t, must(client.GetQueue(ctx, queue)).Ready, 1)
	ok(t, client.Unsubscribe(ctx, topic, queue))
	failed(t, errorOf(client.Push(ctx, topic, fabriq.Text("a"))), fabriq.ErrConflict)
	ok(t, client.DeleteTopic(ctx, topic))
	failed(t, errorOf(client.Push(ctx, topic, fabriq.Text("a"))), fabriq.ErrNotFound)
}

func TestRowsAreWrittenOnConditionsAndScannedInPages(t *testing.T) {
	client, queue := withQueue(t)
	table := must(client.CreateTable(ctx, queue+"-table", "test"))
	write := func(write fabriq.Write) fabriq.WriteResult { return must(table.Write(ctx, write)) }
	const key = "a/b &+?é"
	value := []byte{0xff, 0}
	first := write(fabriq.Put(key, value).Index(math.MaxUint64).Time(1<<62 + 1).TTL(time.Hour))
	row := must(table.Get(ctx, key))
	equal(t, time.Until(row.ExpiresAt).Round(time.Minute), time.Hour)
	equal(t, row, fabriq.Row{
		Key: key, Value: value, Version: first.Version, Index: math.MaxUint64, HasIndex: true, Time: 1<<62 + 1,
		ExpiresAt: row.ExpiresAt,
	})
	conflict := fabriq.WriteResult{Outcome: fabriq.Conflict, Version: first.Version}
	equal(t, write(fabriq.Delete(key).IfVersion(0)), conflict)
	equal(t, write(fabriq.Put(key, nil).Time(1)).Outcome, fabriq.Outdated)
	equal(t, write(fabriq.Put("b", nil).At(time.Now().Add(time.Hour))).Outcome, fabriq.Ahead)
	equal(t, errorOf(table.Get(ctx, "b")), fabriq.ErrNoRow)
	equal(t, write(fabriq.Put(key, nil).KeepExpiry()).Outcome, fabriq.Done)
	equal(t, must(table.Get(ctx, key)).ExpiresAt, row.ExpiresAt)

	var last *fabriq.Pending[fabriq.WriteResult]
	for i := range 1200 {
		last = must(table.Send(ctx, fabriq.Put(strconv.Itoa(i), nil).Index(uint64(i))))
	}
	must(last.Wait(ctx))
	next := uint64(50)
	for row, err := range table.Scan(ctx, fabriq.Range{From: 50, To: 1149}) {
		equal(t, must(row, err).Index, next)
		next++
	}
	equal(t, next, 1150)
	equal(t, must(table.Stats(ctx)).Rows, 1201)
	ok(t, client.DeleteTable(ctx, table.Name()))
	failed(t, errorOf(table.Get(ctx, key)), fabriq.ErrNotFound)
}

func TestAWatchReportsChangesUntilItIsForgotten(t *testing.T) {
	client, queue := withQueue(t)
	table := must(client.CreateTable(ctx, queue+"-table", "test"))
	ok(t, table.AddWatches(ctx, fabriq.Watch{Name: "all", Definition: []byte{0xff}, Target: queue}))
	ok(t, table.AddWatches(ctx, fabriq.Watch{Name: "some", Ranges: []fabriq.Range{{From: 1, To: 2}}}))
	list := must(table.Watches(ctx, 0))
	all := list.Watches[slices.IndexFunc(list.Watches, func(w fabriq.WatchInfo) bool { return w.Name == "all" })]
	equal(t, []any{len(list.Watches), all.Target, all.Definition, all.Ended}, []any{2, queue, []byte{0xff}, uint64(0)})
	info := fabriq.TableInfo{Name: table.Name(), Kind: "test", ID: list.TableID, WatchVersion: list.Version}
	equal(t, slices.Contains(must(client.ListTables(ctx)), info), true)

	written := must(table.Write(ctx, fabriq.Put("a", []byte("1"))))
	delivery := must(client.Pop(ctx, table.ChangeQueue(), waitMax))
	row := must(table.Get(ctx, "a"))
	want := fabriq.Change{Cause: fabriq.Written, Version: written.Version, Stamp: row.Stamp, New: &row}
	equal(t, *delivery.Change, want)
	ok(t, delivery.Ack(ctx))

	ok(t, table.RemoveWatch(ctx, "some"))
	ok(t, table.EndWatches(ctx, "done", all.ID))
	ended := must(table.Watches(ctx, list.Version))
	equal(t, slices.ContainsFunc(ended.Watches, func(w fabriq.WatchInfo) bool { return w.Note == "done" }), true)
	equal(t, comesTrue(func() bool { return must(table.Stats(ctx)).SettledVersion >= ended.Version }), true)
	ok(t, table.ForgetWatches(ctx, ended.Watches[0].ID, ended.Watches[1].ID))
	equal(t, len(must(table.Watches(ctx, 0)).Watches), 0)
}
