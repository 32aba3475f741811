package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand"
	"os"
	"strconv"
	"strings"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	patience = 3 * time.Minute
	window   = 128
	batch    = 16
)

func exchange(topic string, first, end, total int) {
	arrivals := make(chan int, total)
	pushConsumer := startConsumer(topic, arrivals)
	sendInEveryWay(startProducer(), topic, first, end)

	seen, timeout := make([]bool, total), time.After(patience)
	for missing := total; missing > 0; {
		select {
		case number := <-arrivals:
			if !seen[number] {
				seen[number] = true
				missing--
			}
		case <-timeout:
			log.Fatalf("%d messages never arrived", missing)
		}
	}
	check(pushConsumer.Shutdown())
	fmt.Printf("> sent %d; the push consumer has %d messages\n", end-first, total)
}

// Few are sent one at a time, because each of those wakes every consumer.
func sendInEveryWay(p rocketmq.Producer, topic string, first, end int) {
	ctx, share, next := context.Background(), (end-first)/25, first
	for ; next < first+share; next++ {
		stored(p.SendSync(ctx, numbered(topic, next)))
	}

	inFlight := make(chan struct{}, window)
	done := func(_ context.Context, result *primitive.SendResult, err error) {
		stored(result, err)
		<-inFlight
	}
	for ; next < first+9*share; next++ {
		inFlight <- struct{}{}
		check(p.SendAsync(ctx, done, numbered(topic, next)))
	}
	for range window {
		inFlight <- struct{}{}
	}

	// Nothing tells a one-way sender to slow down, so now and then it waits for a reply.
	for ; next < first+17*share; next++ {
		if next%window == 0 {
			stored(p.SendSync(ctx, numbered(topic, next)))
		} else {
			check(p.SendOneWay(ctx, numbered(topic, next)))
		}
	}

	for next < end {
		var messages []*primitive.Message
		for ; next < end && len(messages) < batch; next++ {
			messages = append(messages, numbered(topic, next))
		}
		stored(p.SendSync(ctx, messages...))
	}
}

// The producer never retries, so any failure shows and no message is stored twice.
func startProducer() rocketmq.Producer {
	p := must(rocketmq.NewProducer(
		producer.WithNameServer([]string{os.Getenv("NAMESRV_ADDR")}),
		producer.WithInstanceName("producer"),
		producer.WithCredentials(credentials()),
		producer.WithTls(os.Getenv("TLS") == "true"),
		producer.WithSendMsgTimeout(patience),
		producer.WithRetry(0),
	))
	check(p.Start())
	return p
}

func startConsumer(topic string, arrivals chan<- int) rocketmq.PushConsumer {
	c := must(rocketmq.NewPushConsumer(
		consumer.WithNameServer([]string{os.Getenv("NAMESRV_ADDR")}),
		consumer.WithInstance("consumer"),
		consumer.WithCredentials(credentials()),
		consumer.WithTls(os.Getenv("TLS") == "true"),
		consumer.WithGroupName("go"),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithConsumeMessageBatchMaxSize(32),
	))
	receive := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, message := range messages {
			arrivals <- verified(message)
		}
		return consumer.ConsumeSuccess, nil
	}
	check(c.Subscribe(topic, consumer.MessageSelector{}, receive))
	check(c.Start())
	return c
}

func credentials() primitive.Credentials {
	key, secret, _ := strings.Cut(os.Getenv("ACL"), ":")
	return primitive.Credentials{AccessKey: key, SecretKey: secret}
}

func stored(result *primitive.SendResult, err error) {
	if err != nil || result.Status != primitive.SendOK {
		log.Fatalf("not stored: %v, %v", result, err)
	}
}

// The format is that of peer/Messages.java.
func numbered(topic string, number int) *primitive.Message {
	message := primitive.NewMessage(topic, []byte(body(number)))
	message.WithProperty(primitive.PropertyKeys, strconv.Itoa(number))
	return message
}

func body(number int) string {
	letters := make([]byte, number%300)
	if number%500 == 0 {
		letters = make([]byte, 100_000)
	}
	for i := range letters {
		letters[i] = byte('a' + rand.Intn(26))
	}
	return checksummed(fmt.Sprintf("%d %s", number, letters))
}

func checksummed(text string) string {
	return fmt.Sprintf("%s %d", text, crc32.ChecksumIEEE([]byte(text)))
}

func verified(message *primitive.MessageExt) int {
	text := string(message.Body)
	parts := strings.Split(text, " ")
	if len(parts) != 3 || text != checksummed(parts[0]+" "+parts[1]) || parts[0] != message.GetKeys() {
		log.Fatalf("a damaged message: %s", message.MsgId)
	}
	return must(strconv.Atoi(parts[0]))
}
