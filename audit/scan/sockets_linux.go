package scan

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// listener is a socket that waits for anyone: listening TCP, or bound and unconnected UDP.
type listener struct {
	Protocol string
	Address  netip.AddrPort
	Inode    uint64
}

// allListeners returns those of the first process's network namespace.
func allListeners(proc *os.Root) ([]listener, error) {
	var all []listener
	unused := unusedProtocols(proc)
	for _, table := range []string{"tcp", "udp", "tcp6", "udp6"} {
		// To list even no sockets, the kernel walks a table of the whole machine's, which takes milliseconds.
		if unused[table] {
			continue
		}
		found, err := listenersIn(proc, "1/net/"+table, table[:3])
		if withoutIPv6 := strings.HasSuffix(table, "6") && errors.Is(err, fs.ErrNotExist); err != nil && !withoutIPv6 {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// unusedProtocols returns the tables for which the kernel counts no socket.
func unusedProtocols(proc *os.Root) map[string]bool {
	tables := map[string]string{"TCP": "tcp", "UDP": "udp", "TCPv6": "tcp6", "UDPv6": "udp6"}
	counts, _ := proc.ReadFile("1/net/protocols") // without them, every table is read
	unused := map[string]bool{}
	for line := range strings.Lines(string(counts)) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[2] == "0" {
			unused[tables[fields[0]]] = true
		}
	}
	return unused
}

func listenersIn(proc *os.Root, name, protocol string) ([]listener, error) {
	const listening, unconnected = "0A", "07"
	waiting := listening
	if protocol == "udp" {
		waiting = unconnected
	}
	file, err := proc.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var found []listener
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) < 10 || fields[3] != waiting {
			continue
		}
		address, ok := parseAddress(fields[1])
		if !ok {
			return nil, fmt.Errorf("%s holds the address %q", name, fields[1])
		}
		inode, _ := strconv.ParseUint(fields[9], 10, 64)
		found = append(found, listener{protocol, address, inode})
	}
	return found, lines.Err()
}

// parseAddress reads ADDRESS:PORT in hexadecimal, where the address is 32-bit words in the machine's order.
func parseAddress(text string) (netip.AddrPort, bool) {
	host, port, _ := strings.Cut(text, ":")
	raw, hostErr := hex.DecodeString(host)
	number, portErr := strconv.ParseUint(port, 16, 16)
	for word := raw; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, ok := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(address.Unmap(), uint16(number)), ok && hostErr == nil && portErr == nil
}
