// Uses a broker through rocketmq-client-go. NAMESRV_ADDR names the name server. With ACL=KEY:SECRET
// the clients sign their requests, and with TLS=true they use TLS.
//
//	peer exchange TOPIC FIRST END TOTAL   sends the messages FIRST to END-1, and receives all TOTAL
//	peer park TOPIC BROKER PID POLLS      measures what parked long polls cost a broker
//	peer edges TOPIC BROKER               checks the answers to requests that stock clients avoid
//	peer lines TOTAL                      prints message bodies
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

func main() {
	rlog.SetLogLevel("fatal")
	number := func(index int) int { return must(strconv.Atoi(os.Args[index])) }
	switch os.Args[1] {
	case "exchange":
		exchange(os.Args[2], number(3), number(4), number(5))
	case "park":
		park(os.Args[2], os.Args[3], number(4), number(5))
	case "edges":
		edges(os.Args[2], os.Args[3])
	case "lines":
		for n := range number(2) {
			fmt.Println(body(n))
		}
	default:
		log.Fatalf("no such scene: %q", os.Args[1])
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
