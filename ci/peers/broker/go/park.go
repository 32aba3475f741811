package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
)

const (
	pollsPerConnection = 1000
	queues             = 4
	bytesPerPoll       = 1024
)

// Parks polls on the topic "idle" while the stock producer sends to another. No stock consumer has
// more than one poll for each queue, so these are written by hand.
func park(topic, broker string, pid, polls int) {
	p := startProducer()
	sendRate(p, topic) // lets the broker's threads and buffers grow first
	rateBefore, memoryBefore := sendRate(p, topic), residentBytes(pid)

	var connections []*connection
	for range polls / pollsPerConnection {
		connections = append(connections, parkPolls(broker))
	}
	each := (residentBytes(pid) - memoryBefore) / polls
	rateParked := sendRate(p, topic)

	// A message in each queue must answer them all, which shows that they were still parked.
	for n := range queues {
		stored(p.SendSync(context.Background(), numbered("idle", n+1)))
	}
	for _, c := range connections {
		for range pollsPerConnection {
			if reply, bodyLength := c.read(); reply.Code != 0 || bodyLength == 0 {
				log.Fatalf("a poll got no message: %+v", reply)
			}
		}
	}
	fmt.Printf("> %d parked polls took %d bytes each\n", polls, each)
	fmt.Printf("> sends a second: %.0f before, %.0f with the polls parked, %.0f after\n",
		rateBefore, rateParked, sendRate(p, topic))
	if each > bytesPerPoll {
		log.Fatalf("a parked poll may take %d bytes at most", bytesPerPoll)
	}
}

func parkPolls(broker string) *connection {
	c := dial(broker)
	for n := range pollsPerConnection {
		c.write(header{Code: 11, Opaque: n, ExtFields: map[string]string{
			"consumerGroup": "idlers", "topic": "idle", "queueId": strconv.Itoa(n % queues),
			"queueOffset": "0", "maxMsgNums": "32", "sysFlag": "2", "commitOffset": "0",
			"suspendTimeoutMillis": "600000", "subVersion": "0", "expressionType": "TAG",
		}}, nil)
	}
	// Once this is answered, the broker has seen all that came before it.
	c.write(header{Code: 30, Opaque: -1, ExtFields: map[string]string{"topic": "idle", "queueId": "0"}}, nil)
	if reply, _ := c.read(); reply.Opaque != -1 {
		log.Fatalf("a poll was not parked: %+v", reply)
	}
	return c
}

// The median of five rounds, with eight senders that each wait for their replies.
func sendRate(p rocketmq.Producer, topic string) float64 {
	const senders, sends = 8, 125
	var rates []float64
	for range 5 {
		var running sync.WaitGroup
		start := time.Now()
		running.Add(senders)
		for range senders {
			go func() {
				defer running.Done()
				for range sends {
					stored(p.SendSync(context.Background(), numbered(topic, 128)))
				}
			}()
		}
		running.Wait()
		rates = append(rates, senders*sends/time.Since(start).Seconds())
	}
	slices.Sort(rates)
	return rates[2]
}

func residentBytes(pid int) int {
	var size, resident int
	must(fmt.Sscan(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid)))), &size, &resident))
	return resident * os.Getpagesize()
}
