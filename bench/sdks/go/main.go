// Command bench pushes, receives and acks 200-byte messages for some seconds, with fabriq's SDK or with AWS's.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"
)

// drainMax is how long the last message may take before it counts as lost.
const drainMax = time.Minute

// A side starts the goroutines that move the load's messages through a queue, until the context ends.
type side func(ctx context.Context, queue string, load *load) (stop func(), err error)

func main() {
	log.SetFlags(0)
	sides := map[string]side{"fabriq": startFabriq, "aws": startAWS}
	if len(os.Args) != 4 || sides[os.Args[1]] == nil {
		log.Fatal("usage: bench fabriq|aws QUEUE SECONDS")
	}
	seconds, err := strconv.ParseFloat(os.Args[3], 64)
	check(err)
	length := time.Duration(seconds * float64(time.Second))

	ctx, cancel := context.WithCancel(context.Background())
	load := newLoad(length)
	stop, err := sides[os.Args[1]](ctx, os.Args[2], load)
	check(err)
	watchdog := time.AfterFunc(length+drainMax, func() { log.Fatal("some messages never came") })
	messages, took := load.run()
	watchdog.Stop()
	cancel()
	stop()
	fmt.Printf("{\"messages\":%d,\"seconds\":%.3f}\n", messages, took.Seconds())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
