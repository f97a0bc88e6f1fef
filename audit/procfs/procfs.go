// Package procfs reads a Linux /proc, which may be another namespace's.
// The helper is built from it, so it imports only the standard library.
package procfs

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// Process is one entry of the process table.
type Process struct {
	PID, Parent, Group int
	Name               string
	Started            uint64 // in clock ticks; with PID, it names one process for good
	Dead               bool   // no thread of it will run again
	Forked             bool   // it has not called execve since it was forked
}

// Processes lists the table, less those that end while it is read.
func Processes(proc *os.Root) ([]Process, error) {
	dir, err := proc.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	var table []Process
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		stat, err := read(proc, pid, "stat")
		if os.IsPermission(err) {
			return nil, err
		}
		if process, ok := parseStat(pid, stat); ok {
			table = append(table, process)
		}
	}
	return table, nil
}

func parseStat(pid int, stat string) (Process, bool) {
	const exiting, forkedWithoutExec = 0x4, 0x40
	// The name is the process's own choice, and may hold brackets and spaces.
	open, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	if open < 0 || end < open || len(fields) < 20 {
		return Process{}, false
	}
	number := func(field int) uint64 { // counted as in proc(5)
		value, _ := strconv.ParseUint(fields[field-3], 10, 64)
		return value
	}
	flags, threads := number(9), number(20)
	return Process{
		PID: pid, Parent: int(number(4)), Group: int(number(5)), Name: stat[open+1 : end], Started: number(22),
		// A process whose first thread has ended shows as a zombie while the others run on.
		Dead:   threads <= 1 && (fields[0] == "Z" || fields[0] == "X" || flags&exiting != 0),
		Forked: flags&forkedWithoutExec != 0,
	}, true
}

// Descendants returns everything in table below the process pid.
func Descendants(table []Process, pid int) []Process {
	children := map[int][]Process{}
	for _, process := range table {
		children[process.Parent] = append(children[process.Parent], process)
	}
	found := children[pid]
	delete(children, pid)
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
		delete(children, found[i].PID) // the table is not read in one instant, so it can hold a circle
	}
	return found
}

// Args returns the start of a process's command line; nil if it has none.
func Args(proc *os.Root, pid int) []string {
	line, _ := read(proc, pid, "cmdline")
	if line == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(line, "\x00"), "\x00")
}

// Executable returns the path of a process's program, or "" if that cannot be read.
func Executable(proc *os.Root, pid int) string {
	path, _ := proc.Readlink(strconv.Itoa(pid) + "/exe")
	return path
}

// User returns a process's effective user.
func User(proc *os.Root, pid int) (uint32, error) {
	status, err := read(proc, pid, "status")
	if err != nil {
		return 0, err
	}
	_, line, _ := strings.Cut(status, "\nUid:")
	var real, effective uint32
	_, err = fmt.Sscan(line, &real, &effective)
	return effective, err
}

// MountPoints returns where things are mounted for a process.
func MountPoints(proc *os.Root, pid int) ([]string, error) {
	table, err := read(proc, pid, "mountinfo")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var points []string
	for line := range strings.Lines(table) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			points = append(points, unescape.Replace(fields[4]))
		}
	}
	return points, err
}

func read(proc *os.Root, pid int, name string) (string, error) {
	const longest = 8 << 20
	file, err := proc.Open(strconv.Itoa(pid) + "/" + name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, longest))
	return string(data), err
}
