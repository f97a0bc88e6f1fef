// Command echo answers on TCP and UDP port 7000 of every address, and on TCP port 7001 of 127.0.0.1 alone.
// Over TCP it answers only once the client has finished sending.
package main

import (
	"io"
	"log"
	"net"
)

func main() {
	go serve("127.0.0.1:7001")
	go serve(":7000")
	socket, err := net.ListenPacket("udp4", ":7000")
	if err != nil {
		log.Fatal(err)
	}
	for datagram := make([]byte, 64<<10); ; {
		if size, sender, err := socket.ReadFrom(datagram); err == nil {
			_, _ = socket.WriteTo(datagram[:size], sender)
		}
	}
}

func serve(address string) {
	listener, err := net.Listen("tcp", address)
	for err == nil {
		var client net.Conn
		if client, err = listener.Accept(); err == nil {
			go func() {
				defer client.Close()
				data, _ := io.ReadAll(client)
				peer, _, _ := net.SplitHostPort(client.RemoteAddr().String())
				_, _ = client.Write(append([]byte(peer+" "), data...))
			}()
		}
	}
	log.Fatal(err)
}
