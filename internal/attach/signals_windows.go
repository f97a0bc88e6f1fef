package attach

import (
	"os"
	"syscall"
	"time"
)

var userSignals []os.Signal

func inForeground() bool { return true }

func suspend() {}

func keyWithin(time.Duration) bool { return true }

func dieOf(syscall.Signal, bool) {}

// onResize calls notify now and then, until stop is called: Windows has no signal for a new size.
func onResize(notify func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(500 * time.Millisecond):
				notify()
			}
		}
	}()
	return func() { close(done) }
}
