package procfs

import (
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestOnlyASleepingTreeIsAtRest(t *testing.T) {
	for script, want := range map[string]bool{
		"sleep 99 | cat; true":                   true,
		"sleep 99 | (while :; do :; done); true": false,
		"(while :; do sleep 0.005; done); true":  false,
		"exec sleep 99":                          false, // it has no descendant
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			tree := exec.Command("sh", "-c", script)
			tree.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			if err := tree.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _, _ = syscall.Kill(-tree.Process.Pid, syscall.SIGKILL), tree.Wait() })
			rested := false
			for look := 0; !rested && (look < 5 || want && look < 500); look++ {
				before, _ := Asleep(tree.Process.Pid)
				time.Sleep(40 * time.Millisecond)
				after, asleep := Asleep(tree.Process.Pid)
				rested = asleep && after == before
			}
			if rested != want {
				t.Errorf("at rest: %t", rested)
			}
		})
	}
}
