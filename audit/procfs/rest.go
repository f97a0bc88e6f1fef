package procfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Asleep reports whether the process pid has descendants, and every thread of them sleeps. Two equal
// marks mean that none has run in between. A tree too large to read in a moment counts as awake.
func Asleep(pid int) (mark string, asleep bool) {
	const mostThreads = 256
	var marks []string
	for pending, top := []string{fmt.Sprint(pid)}, true; len(pending) > 0; pending, top = pending[1:], false {
		threads, _ := filepath.Glob("/proc/" + pending[0] + "/task/*")
		if len(threads) == 0 || len(marks)+len(threads) > mostThreads {
			return "", false
		}
		for _, thread := range threads {
			children, _ := os.ReadFile(thread + "/children")
			if pending = append(pending, strings.Fields(string(children))...); top {
				continue
			}
			status, _ := os.ReadFile(thread + "/status")
			_, switches, counted := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
			if !counted || !strings.Contains(string(status), "\nState:\tS") {
				return "", false
			}
			marks = append(marks, thread+switches)
		}
	}
	return strings.Join(marks, ""), len(marks) > 0
}

// InCgroup reports whether a process is in a cgroup whose name holds id, as those of a container are.
func InCgroup(pid int, id string) bool {
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return strings.Contains(string(groups), id)
}
