package wire

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const firstRealTime, lastRealTime = 34, 64

// SignalNamed reads a signal as an image spells it: 3, QUIT, SIGQUIT or SIGRTMIN+3. Anything else is SIGTERM.
func SignalNamed(text string) syscall.Signal {
	const inOrder = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT " +
		"CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	number, _ := strconv.Atoi(name)
	if index := slices.Index(strings.Fields(inOrder), name); index >= 0 {
		number = index + 1
	}
	for prefix, base := range map[string]int{"RTMIN": firstRealTime, "RTMAX": lastRealTime} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			offset, _ := strconv.Atoi(rest)
			number = base + offset
		}
	}
	if number < 1 || number > lastRealTime {
		return syscall.SIGTERM
	}
	return syscall.Signal(number)
}
