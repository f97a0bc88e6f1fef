package wire

import "strconv"

// The verbs with which two sandboxes find out what their network lets through.
const (
	Listen = "listen"
	Reach  = "reach"
)

// ListenArgs returns the command line that accepts connections on TCP ports until it is stopped.
func ListenArgs(ports []int) []string { return withPorts([]string{Program, Listen}, ports) }

// ReachArgs returns the command line that prints those TCP ports of an address that answer.
func ReachArgs(address string, ports []int) []string {
	return withPorts([]string{Program, Reach, address}, ports)
}

func withPorts(args []string, ports []int) []string {
	for _, port := range ports {
		args = append(args, strconv.Itoa(port))
	}
	return args
}
