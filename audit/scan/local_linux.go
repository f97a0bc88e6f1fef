package scan

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// Local scans a container from outside, through the /proc entry of its first process.
// It returns ErrNotLocal unless that entry shows exactly what the container sees.
func Local(ctx context.Context, pid int, id string, request Request) (Report, error) {
	root, ok := openContainer(pid, id)
	if !ok {
		return Report{}, ErrNotLocal
	}
	// A watched mount can hang in a way that nothing interrupts, so the scan may be left behind.
	var report Report
	done := make(chan error, 1)
	go func() {
		defer root.Close()
		done <- Run(ctx, root, request, report.Add)
	}()
	select {
	case err := <-done:
		return report, err
	case <-ctx.Done():
		return Report{}, context.Cause(ctx)
	}
}

func openContainer(pid int, id string) (*os.Root, bool) {
	// Everything is read through this handle, which a reused PID cannot redirect.
	process, err := os.Open("/proc/" + strconv.Itoa(pid))
	if err != nil {
		return nil, false
	}
	defer process.Close()
	entry := descriptorPath(process)
	link := func(path string) string {
		target, _ := os.Readlink(path)
		return target
	}
	groups, _ := os.ReadFile(entry + "/cgroup")
	// Under gVisor or Kata the process is not the helper; in another user namespace the owners would be shifted.
	if !strings.Contains(string(groups), id) || link(entry+"/exe") != wire.Program ||
		link(entry+"/ns/user") != link("/proc/self/ns/user") {
		return nil, false
	}
	root, err := os.OpenRoot(entry + "/root")
	if err != nil {
		return nil, false
	}
	if namespace, err := root.Readlink("proc/1/ns/pid"); err != nil || namespace != link(entry+"/ns/pid") {
		_ = root.Close()
		return nil, false
	}
	return root, true
}
