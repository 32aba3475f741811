package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"time"
)

// RocketMQ's frames with JSON headers, for requests that no stock client makes.
type connection struct {
	reader *bufio.Reader
	writer *bufio.Writer
}

type header struct {
	Code      int               `json:"code"`
	Opaque    int               `json:"opaque"`
	Remark    string            `json:"remark,omitempty"`
	ExtFields map[string]string `json:"extFields"`
}

func dial(address string) *connection {
	socket := must(net.Dial("tcp", address))
	check(socket.SetDeadline(time.Now().Add(patience)))
	return &connection{bufio.NewReader(socket), bufio.NewWriter(socket)}
}

func (c *connection) write(request header, body []byte) {
	text := must(json.Marshal(request))
	lengths := [2]int32{int32(4 + len(text) + len(body)), int32(len(text))}
	check(binary.Write(c.writer, binary.BigEndian, lengths))
	must(c.writer.Write(append(text, body...)))
}

func (c *connection) read() (reply header, bodyLength int) {
	check(c.writer.Flush())
	var lengths [2]int32
	check(binary.Read(c.reader, binary.BigEndian, &lengths))
	rest := make([]byte, lengths[0]-4)
	must(io.ReadFull(c.reader, rest))
	check(json.Unmarshal(rest[:lengths[1]], &reply))
	return reply, len(rest) - int(lengths[1])
}
