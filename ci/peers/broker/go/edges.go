package main

import (
	"fmt"
	"log"
	"strings"
	"time"
)

// The topic must be empty, and stays so.
func edges(topic, broker string) {
	c := dial(broker)
	// Each change is a field's name and its new value.
	expect := func(wantCode int, wantRemark string, code int, body []byte, changes ...string) {
		fields := map[string]string{
			"topic": topic, "queueId": "0", "sysFlag": "2",
			"consumerGroup": "edges", "queueOffset": "0", "maxMsgNums": "32", "suspendTimeoutMillis": "0",
			"producerGroup": "edges", "defaultTopic": "TBW102", "defaultTopicQueueNums": "4",
			"bornTimestamp": "0", "flag": "0",
		}
		for i := 0; i < len(changes); i += 2 {
			fields[changes[i]] = changes[i+1]
		}
		c.write(header{Code: code, ExtFields: fields}, body)
		if reply, _ := c.read(); reply.Code != wantCode || !strings.Contains(reply.Remark, wantRemark) {
			log.Fatalf("request %d with %.40q: expected %d %q, got %+v", code, changes, wantCode, wantRemark, reply)
		}
	}
	const send, pull, query, commit, heartbeat = 10, 11, 14, 15, 34

	start := time.Now()
	expect(19, "", pull, nil, "suspendTimeoutMillis", "300")
	if held := time.Since(start); held < 300*time.Millisecond {
		log.Fatalf("a poll was held for only %v", held)
	}
	expect(21, "", pull, nil, "queueOffset", "18446744073709551615")
	expect(1, "queueOffset", pull, nil, "queueOffset", "-1")
	expect(1, "no queue 4", pull, nil, "queueId", "4")
	expect(22, "", query, nil)
	expect(1, "name is too long", commit, nil, "consumerGroup", strings.Repeat("g", 256), "commitOffset", "0")
	expect(1, "body cannot be read", heartbeat, []byte("{"))

	emptyMessage := make([]byte, 22)
	expect(1, "cut short", send, append(emptyMessage, emptyMessage[:21]...), "batch", "true")
	expect(1, "4 MiB", send, make([]byte, 4<<20+1))
	expect(1, "32 KiB", send, []byte("x"), "properties", strings.Repeat("p", 32<<10))
	expect(1, "no queue 0", send, []byte("x"), "topic", "missing")
	fmt.Println("> an idle poll expired, and bad requests were refused with their causes")
}
