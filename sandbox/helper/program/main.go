//go:build linux

// Command program is the helper that Sandform mounts in every sandbox. It runs as
// the sandbox's user with no capabilities, and imports only the standard library
// and the packages that helper.Program lists. Package wire has its command lines.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/sandbox/helper/archive"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// exitError is a failure with an exit code of its own.
type exitError struct {
	code int
	error
}

// ending is taken, for good, by whichever goroutine ends the process.
var ending sync.Mutex

func main() {
	// The sandbox's processes have the same user, and must not be able to trace this one.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0)
	// Every thread counts against the pids limit, and any Go settings in the environment are the workload's.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(100)
	debug.SetMemoryLimit(math.MaxInt64)

	code, err := run(append([]string{wire.Program}, os.Args[1:]...))
	ending.Lock()
	if err != nil {
		code = fail(err)
	}
	os.Exit(code)
}

// fail prints an error and returns its exit code.
func fail(err error) int {
	fmt.Fprintln(os.Stderr, "sandform:", err)
	if failure := new(exitError); errors.As(err, failure) {
		return failure.code
	}
	return wire.ExitFailure
}

func run(args []string) (int, error) {
	if request, ok := wire.ParseInit(args); ok {
		return runInit(request)
	}
	if len(args) == 2 && args[1] == wire.Idle {
		ended := make(chan os.Signal, 1)
		signal.Notify(ended, syscall.SIGTERM, syscall.SIGINT)
		<-ended
		return 0, nil
	}
	if len(args) > 1 && args[1] != "gateway" {
		if err := awaitReady(); err != nil {
			return 0, err
		}
	}
	if request, ok := wire.ParseExec(args); ok {
		return runExec(request)
	}
	if len(args) < 2 {
		return 0, errors.New("this helper is started by Sandform, not by hand")
	}
	switch verb, operands := args[1], args[2:]; {
	case verb == "health" && len(operands) > 1:
		if timeout, err := time.ParseDuration(operands[0]); err == nil {
			return runHealth(timeout, operands[1:])
		}
	case verb == "signal" && len(operands) == 2:
		if number, err := strconv.Atoi(operands[1]); err == nil {
			return signalExec(operands[0], syscall.Signal(number))
		}
	case verb == "end" && len(operands) == 1:
		return endExec(operands[0])
	case verb == "gateway":
		return 0, runGateway(operands)
	case verb == wire.Recording:
		text, err := os.ReadFile(recordingFile)
		_, _ = os.Stdout.Write(text) // Sandform may have gone
		return 0, err
	case verb == wire.Listen:
		return 0, listen(operands)
	case verb == wire.Reach && len(operands) > 0:
		reach(operands[0], operands[1:])
		return 0, nil
	case verb == wire.AwaitClosed && len(operands) == 1:
		if patience, err := time.ParseDuration(operands[0]); err == nil {
			return 0, awaitClosed(patience)
		}
	case verb == wire.Ready:
		return 0, nil
	case verb == "scan" && len(operands) == 0:
		return 0, runScan()
	case verb == "pack" && len(operands) == 1:
		return 0, buffered(func(out *bufio.Writer) error { return archive.Pack(out, operands[0]) })
	case verb == "unpack" && len(operands) == 2:
		return 0, archive.Unpack(bufio.NewReader(os.Stdin), operands[0], operands[1], archive.AnyLinks)
	}
	return 0, fmt.Errorf("this sandbox's helper does not understand %q; replace the sandbox to get a newer one", args[1:])
}

func runScan() error {
	var request scan.Request
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return err
	}
	root, err := os.OpenRoot("/")
	if err != nil {
		return err
	}
	defer root.Close()
	// Sandform has given up by then, and nothing else would end a scan that hangs.
	time.AfterFunc(scan.TimeLimit+time.Second, func() { os.Exit(wire.ExitTimeout) })
	return buffered(func(out *bufio.Writer) error {
		encoder := json.NewEncoder(out)
		emit := func(found scan.Finding) error { return encoder.Encode(found) }
		if err := scan.Run(context.Background(), root, request, emit); err != nil {
			return err
		}
		return emit(scan.Finding{End: true})
	})
}

func buffered(write func(*bufio.Writer) error) error {
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	if err := write(out); err != nil {
		return err
	}
	return out.Flush()
}
