package scan

import (
	"context"
	"net/netip"
	"os"
	"slices"

	"github.com/sandform/sandform/audit/procfs"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// Run scans the container whose root this is, and stops at the first error from emit.
// Files come last, so that a flood of them hides no process or port.
func Run(ctx context.Context, root *os.Root, request Request, emit func(Finding) error) error {
	proc, err := root.OpenRoot("proc")
	if err != nil {
		return err
	}
	defer proc.Close()
	mounts, err := procfs.MountPoints(proc, 1)
	if err != nil {
		return err
	}
	found := append(processes(proc, request), ports(proc)...)
	for _, mount := range mounts {
		found = append(found, Finding{Mount: Text(mount)})
	}
	for _, finding := range found {
		if err := emit(finding); err != nil {
			return err
		}
	}
	return files(ctx, root, request, mounts, emit)
}

func processes(proc *os.Root, request Request) []Finding {
	table, err := procfs.Processes(proc)
	if err != nil {
		return []Finding{{Gap: &Gap{KindProcess, Everything, reason(err)}}}
	}
	ours := map[int]bool{1: request.OwnInit}
	for _, check := range request.Checks {
		ours[check] = true
		for _, part := range procfs.Descendants(table, check) {
			ours[part.PID] = true
		}
	}
	for _, process := range table {
		// Only the engine starts a process whose parent is outside the namespace.
		if process.Parent != 0 || request.OwnInit {
			continue
		}
		args, program := procfs.Args(proc, process.PID), procfs.Executable(proc, process.PID)
		helper := program == wire.Program || program == "" && (args == nil || args[0] == wire.Program)
		entering := process.Forked // still the OCI runtime
		ours[process.PID] = helper || entering
		if helper && isHealthCheck(args, request.Health) {
			for _, part := range procfs.Descendants(table, process.PID) {
				ours[part.PID] = true
			}
		}
	}
	var found []Finding
	for _, process := range table {
		if process.Dead || ours[process.PID] {
			continue
		}
		program := procfs.Executable(proc, process.PID)
		if uid, err := procfs.User(proc, process.PID); err == nil {
			found = append(found, Finding{Process: &Process{Text(process.Name), Text(program), uid, process.PID, process.Started}})
		} else if os.IsPermission(err) {
			found = append(found, Finding{Gap: &Gap{KindProcess, Text(process.Name), reason(err)}})
		}
	}
	return found
}

// isHealthCheck recognises the engine's checks, and the probes that Sandform runs as an exec.
func isHealthCheck(args, health []string) bool {
	if exec, ok := wire.ParseExec(args); ok {
		if slices.Equal(exec.Command, health) {
			return true
		}
		args = exec.Command
	}
	return len(args) > 1 && args[0] == wire.Program && args[1] == "health"
}

func ports(proc *os.Root) []Finding {
	const firstEphemeralPort = 32768
	listeners, err := allListeners(proc)
	if err != nil {
		return []Finding{{Gap: &Gap{KindPort, Everything, reason(err)}}}
	}
	embeddedDNS := netip.AddrFrom4([4]byte{127, 0, 0, 11})
	var found []Finding
	for _, socket := range listeners {
		address, number := socket.Address.Addr(), socket.Address.Port()
		gatewayFlow := socket.Protocol == "udp" && address == netip.AddrFrom4(wire.GatewayAddress()) && number >= firstEphemeralPort
		wayOut := socket.Protocol == "tcp" && (address.String() == wire.Source4 || address.String() == wire.Source6)
		if address != embeddedDNS && !gatewayFlow && !wayOut {
			found = append(found, Finding{Port: &Port{socket.Protocol, address.String(), number, socket.Inode}})
		}
	}
	return found
}
